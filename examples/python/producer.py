"""Sends the first COUNT orders, each exactly once, however often it is killed and started again."""

import argparse
import json
import os
from http import HTTPStatus
from urllib.error import HTTPError
from urllib.request import urlopen

from connection import Connection

PRODUCER_ID = "shop"


def next_sequence() -> int:
    """The broker remembers how far this producer has come, so it needs no state of its own."""
    admin = os.environ.get("SPILLWAY_ADMIN", "127.0.0.1:8161")
    try:
        with urlopen(f"http://{admin}/api/v1/addresses/orders/producers/{PRODUCER_ID}") as response:
            return int(json.load(response)["next_sequence"])
    except HTTPError as error:
        if error.code == HTTPStatus.NOT_FOUND:
            return 0
        raise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", metavar="COUNT", type=int)
    count = parser.parse_args().count

    connection = Connection()
    for sequence in range(next_sequence(), count):
        # A number must always stand for the same body: that is how the broker knows a resend.
        order = f"order {sequence}"
        numbering = {"producer-id": PRODUCER_ID, "producer-sequence": str(sequence)}
        connection.stomp.send("/queue/orders", order, headers=numbering, receipt=str(sequence))
        connection.next_receipt()
        print(f"sent {order}")
    connection.stomp.disconnect()


if __name__ == "__main__":
    main()
