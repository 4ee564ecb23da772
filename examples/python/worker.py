"""Turns each order into exactly one invoice. Runs until it is stopped, or a newer worker takes its place."""

from connection import Connection


def main() -> None:
    # This closes any older connection with the id, and takes back the orders that it held.
    connection = Connection({"transactional-id": "billing"})
    connection.stomp.subscribe("/queue/orders", id="orders", ack="client-individual")
    while True:
        order = connection.next_message()
        invoice = f"invoice for {order.body}"

        # Both happen or neither, so after a crash the order is back only if it has no invoice.
        transaction = connection.stomp.begin()
        connection.stomp.send("/queue/invoices", invoice, transaction=transaction)
        connection.stomp.ack(order.headers["ack"], transaction=transaction)
        connection.stomp.commit(transaction, receipt=transaction)
        connection.next_receipt()
        print(f"committed {invoice}", flush=True)


if __name__ == "__main__":
    main()
