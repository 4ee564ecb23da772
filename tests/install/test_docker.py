"""The image, as `docker run` would start it."""

from container import IMAGE

LOGIN = {"SPILLWAY_USER": "admin", "SPILLWAY_PASSWORD": "open sesame"}
# A listener on 127.0.0.1 alone would not answer here.
ADDRESS = "127.0.0.2"
READY = f"http://{ADDRESS}:8161/readyz"


def test_any_uid_serves_on_all_interfaces_and_its_data_tools_work(new_container):
    variables = {"SPILLWAY_USER": "admin", "SPILLWAY_PASSWORD_FILE": "/run/secrets/password"}
    first, second = (new_container(variables, user="1000730000:0") for _ in range(2))
    for container in (first, second):
        container.write("/run/secrets/password", "open sesame\n")
    first.start()
    first.wait_for_probe(READY)
    assert sorted(IMAGE["EXPOSE"].split()) == ["5672", "61613", "8161"]
    first.spillway(f"send orders one --url amqp://{ADDRESS}:5672")
    first.spillway(f"send orders two --url stomp://{ADDRESS}:61613")
    assert "orders" in first.spillway("queue list")
    assert "<html" in first.network.fetch(f"http://{ADDRESS}:8161/")
    assert first.network.fetch(f"http://{ADDRESS}:8161/api/v1/queues") is None
    first.stop()

    assert "intact, with 2 messages" in first.spillway("data verify")
    assert "nothing was changed" in first.spillway("data repair")
    first.spillway("data restore")
    second.spillway("data import", input=first.spillway("data export"))
    second.start()
    second.wait_for_probe(READY)
    assert second.spillway("receive orders --count 2") == "one\ntwo\n"


def test_without_a_user_it_refuses_to_start_and_names_the_variables(new_container):
    container = new_container({})
    container.start()
    assert container.wait_for_exit() == 1
    assert "SPILLWAY_USER and SPILLWAY_PASSWORD" in container.log()


def test_where_io_uring_and_o_direct_are_refused_it_says_so_and_runs(new_container):
    container = new_container(LOGIN)
    container.start(file_system="ramfs")
    container.wait_for_probe(READY)
    container.spillway("send orders one")
    assert container.spillway("receive orders --count 1") == "one\n"
    container.stop()
    assert container.log().count("io_uring is not available") == 1
    assert container.log().count("refuses O_DIRECT") == 1
