"""The manifests, as Kubernetes would run them: each pod is a container with an address on a bridge of the test's."""

import json
import os

import yaml

from container import BINARY, ROOT, run, wait_until

# The values that the manifests ask the user for.
SECRETS = {"spillway": {"password": "open sesame", "cluster-secret": "known only to the three nodes"}}
OTHER_SERVICES = ["spillway-admin", "spillway-amqp", "spillway-stomp", "spillway-cluster", "spillway-cluster-node"]


def service_variables(service, ports):
    """What the kubelet tells every pod about a service. Nothing answers at this address."""
    prefix, address = service.upper().replace("-", "_"), "192.0.2.200"
    first = ports[0]["port"]
    variables = {"SERVICE_HOST": address, "SERVICE_PORT": first, "PORT": f"tcp://{address}:{first}"}
    for port in ports:
        number = port["port"]
        variables[f"SERVICE_PORT_{port['name'].upper()}"] = number
        parts = {"": f"tcp://{address}:{number}", "_PROTO": "tcp", "_PORT": number, "_ADDR": address}
        variables |= {f"PORT_{number}_TCP{suffix}": value for suffix, value in parts.items()}
    return {f"{prefix}_{name}": str(value) for name, value in variables.items()}


class Deployment:
    def __init__(self, manifest, new_container, switch):
        documents = yaml.safe_load_all((ROOT / "packaging/kubernetes" / manifest).read_text())
        self._objects = {(it["kind"], it["metadata"]["name"]): it for it in documents}
        spec = self._objects["StatefulSet", "spillway"]["spec"]
        self._pod = spec["template"]["spec"]
        [self._container] = self._pod["containers"]
        assert self._container["image"] == run(BINARY, "--version").strip().replace(" ", ":")
        assert "command" not in self._container
        assert spec["podManagementPolicy"] == "Parallel"
        headless = self._objects["Service", spec["serviceName"]]["spec"]
        assert (headless["clusterIP"], headless["publishNotReadyAddresses"]) == ("None", True)
        assert headless["selector"] == spec["template"]["metadata"]["labels"]

        names = [f"spillway-{number}" for number in range(spec["replicas"])]
        addresses = [f"192.0.2.{number + 1}" for number in range(spec["replicas"])]
        self._hosts = "".join(f"{ip} {name}.{spec['serviceName']}\n" for ip, name in zip(addresses, names, strict=True))
        security = self._pod["securityContext"]
        user = f"{security['runAsUser']}:{security['runAsGroup']}"
        self.pods = {}
        switch.ip("link add switch up type bridge")
        for name, address in zip(names, addresses, strict=True):
            pod = self.pods[address] = new_container(self._variables(name), user=user)
            switch.ip(f"link add {name} up master switch type veth peer name eth0 netns {pod.network.name}")
            pod.network.ip(f"address add {address}/24 dev eth0")
            pod.network.ip("link set eth0 up")
            os.chown(pod.volume, 0, security["fsGroup"])
            pod.volume.chmod(0o2775)
            self._mount(pod, [claim["metadata"]["name"] for claim in spec["volumeClaimTemplates"]])

    def start(self):
        for pod in self.pods.values():
            pod.start(self._container.get("args"))
        self.wait_for("livenessProbe")
        # As in a real cluster, the names of the pods resolve only some time after they have started.
        for pod in self.pods.values():
            pod.write("/etc/hosts", self._hosts)
        self.wait_for("readinessProbe")

    def wait_for(self, probe):
        request = self._container[probe]["httpGet"]
        [port] = (it["containerPort"] for it in self._container["ports"] if it["name"] == request["port"])
        for address, pod in self.pods.items():
            pod.wait_for_probe(f"http://{address}:{port}{request['path']}")

    def _variables(self, pod):
        variables = {"HOSTNAME": pod}
        for service in ["spillway", *OTHER_SERVICES]:
            variables |= service_variables(service, self._objects["Service", "spillway"]["spec"]["ports"])
        for entry in self._container["env"]:
            match entry:
                case {"valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}:
                    value = SECRETS[secret][key]
                case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                    value = pod
                case _:
                    value = entry["value"]
            variables[entry["name"]] = value
        return variables

    def _mount(self, pod, claims):
        # With no name server, a look-up asks only the pod's own loopback.
        pod.write("/etc/hosts", "")
        volumes = {volume["name"]: volume for volume in self._pod["volumes"]}
        for mount in self._container["volumeMounts"]:
            match volumes.get(mount["name"]):
                case {"configMap": {"name": name}}:
                    files = self._objects["ConfigMap", name]["data"]
                case {"secret": {"secretName": name}}:
                    files = SECRETS[name]
                case _:
                    assert (mount["name"], mount["mountPath"]) == (*claims, "/data")
                    files = {}
            for name, text in files.items():
                pod.write(f"{mount['mountPath']}/{name}", text)


def test_one_node_keeps_its_messages_when_its_pod_is_replaced(new_container, new_network):
    deployment = Deployment("one-node.yaml", new_container, new_network())
    [pod] = deployment.pods.values()
    deployment.start()
    pod.spillway("send orders one")
    pod.stop()
    deployment.start()
    assert pod.spillway("receive orders --count 1") == "one\n"
    assert "unknown variable" not in pod.log()


def test_three_nodes_that_start_at_once_form_a_cluster(new_container, new_network):
    deployment = Deployment("three-nodes.yaml", new_container, new_network())
    pods = list(deployment.pods.values())
    deployment.start()

    def voters():
        nodes = json.loads(pods[0].spillway_once_it_works("cluster status --json"))["nodes"]
        return [node["name"] for node in nodes if node["up"] and node["role"] != "learner"]

    wait_until("three votes", lambda: voters() == ["spillway-0", "spillway-1", "spillway-2"])
    for number, pod in enumerate(pods):
        pod.spillway_once_it_works(f"send orders {number} --header _AMQ_DUPL_ID:{number}")
        assert "unknown variable" not in pod.log()
    assert pods[0].spillway_once_it_works("receive orders --browse") == "0\n1\n2\n"
    pods[0].stop()
    assert "is intact" in pods[0].spillway("data verify")
