"""Prints the retained orders from START on, and then new ones as they come. Takes none from the queue."""

import argparse

from connection import Connection


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", metavar="START", help="first, next, an offset or an RFC 3339 time")
    start = parser.parse_args().start

    connection = Connection()
    connection.stomp.subscribe("/queue/orders", id="replay", headers={"from-offset": start})
    while True:
        order = connection.next_message()
        print(f"{order.headers['offset']}: {order.body}", flush=True)


if __name__ == "__main__":
    main()
