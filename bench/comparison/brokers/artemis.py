"""The newest Artemis from its jars, configured and tuned by `artemis create` from the newest whole archive."""

import re

from ..install import INSTALL, compile_java, maven
from ..processes import Failure, run
from .base import HEAP, HOST, Broker

VERSION = "2.57.0"
ARCHIVE_VERSION = "2.40.0"
HOME = INSTALL / f"apache-artemis-{ARCHIVE_VERSION}"
#: Those of the start script that `artemis create` writes.
JVM_OPTIONS = [
    *("-XX:AutoBoxCacheMax=20000", "-XX:+UseG1GC", "-XX:+UseStringDeduplication", "-Xms512M", f"-Xmx{HEAP}"),
    *("--add-opens", "java.base/jdk.internal.misc=ALL-UNNAMED"),
]


def jars() -> str:
    modules = (f"org.apache.artemis:artemis-{name}:{VERSION}" for name in ("server", "amqp-protocol", "stomp-protocol"))
    return maven(f"artemis-{VERSION}", *modules, "org.slf4j:slf4j-simple:2.0.17")


class Artemis(Broker):
    title = "Artemis"
    listeners = ("amqp", "stomp", "core")
    offset = 30
    warmth = 0.5
    settings = ""

    @classmethod
    def install(cls) -> str:
        jars()
        if not HOME.exists():
            archive = f"org.apache.activemq:apache-artemis:{ARCHIVE_VERSION}:tar.gz:bin"
            run("mvn", "-q", "-B", "dependency:copy", "-DoutputDirectory=.", f"-Dartifact={archive}", cwd=INSTALL)
            run("tar", "xzf", f"{HOME.name}-bin.tar.gz", cwd=INSTALL)
        return VERSION

    def configuration(self) -> str:
        instance = self.folder / "instance"
        run(
            *(HOME / "bin/artemis", "create", instance, "--silent", "--aio", "--no-web", "--host", HOST),
            *("--user", "guest", "--password", "guest", "--allow-anonymous", "--data", self.data),
            *("--no-hornetq-acceptor", "--no-mqtt-acceptor"),
        )
        xml = re.sub(r"<!--.*?-->", "", (instance / "etc/broker.xml").read_text(), flags=re.DOTALL)
        prefixes = "anycastPrefix=/queue/;multicastPrefix=/topic/;"
        changes = {
            f"{HOST}:5672?": f"{HOST}:{self.ports['amqp']}?{prefixes}",
            f"{HOST}:61613?": f"{HOST}:{self.ports['stomp']}?{prefixes}",
            f"{HOST}:61616?": f"{HOST}:{self.ports['core']}?{prefixes}",
            "<acceptors>": f"<security-enabled>false</security-enabled>{self.settings}<acceptors>",
            # The stock limit would block producers on a large disk that is mostly full.
            "<max-disk-usage>90<": "<max-disk-usage>100<",
            # It would take a pause for a hang, and halt the broker.
            "<critical-analyzer>true<": "<critical-analyzer>false<",
        }
        for stock, ours in changes.items():
            if stock not in xml:
                raise Failure(f"broker.xml has no {stock}")
            xml = xml.replace(stock, ours)
        return xml

    def launch(self) -> None:
        config = self.folder / "broker.xml"
        config.write_text(self.configuration())
        classes = compile_java("StartArtemis", jars(), self.folder)
        properties = [
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            f"-Djava.library.path={HOME}/bin/lib/linux-x86_64",
        ]
        self.spawn(["java", *JVM_OPTIONS, *properties, "-cp", classes, "StartArtemis", config.as_uri()])

    def start(self) -> None:
        super().start()
        if "libartemis-native" not in (self.nodes[0].proc / "maps").read_text():
            raise Failure("Artemis fell back to its slower NIO journal; install libaio")


class PagingArtemis(Artemis):
    offset = 35
    # A fill is long enough to do most of the warming itself.
    warmth = 0.25
    settings = f"<global-max-size>{64 << 20}</global-max-size>"
