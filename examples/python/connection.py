"""Turns stomp.py's callbacks into calls that wait. Any failure ends the program, which is safe to start again."""

import os
import sys
from queue import SimpleQueue
from typing import Protocol

import stomp


class Frame(Protocol):
    headers: dict[str, str]
    body: str


class Connection:
    def __init__(self, headers: dict[str, str] | None = None) -> None:
        # A string in either queue says why the connection has ended.
        self._messages: SimpleQueue[Frame | str] = SimpleQueue()
        self._receipts: SimpleQueue[Frame | str] = SimpleQueue()
        host, port = os.environ.get("SPILLWAY_STOMP", "127.0.0.1:61613").rsplit(":", 1)
        # Without a content-length, a body is text, which JMS receives as a TextMessage.
        self.stomp = stomp.Connection12([(host, int(port))], auto_content_length=False)
        self.stomp.set_listener("example", self)
        self.stomp.connect(headers=headers, wait=True)

    def next_message(self) -> Frame:
        return self._take(self._messages)

    def next_receipt(self) -> Frame:
        return self._take(self._receipts)

    def on_message(self, frame: Frame) -> None:
        self._messages.put(frame)

    def on_receipt(self, frame: Frame) -> None:
        self._receipts.put(frame)

    def on_error(self, frame: Frame) -> None:
        self._end(f"{frame.headers['error-code']}: {frame.headers['message']}")

    def on_disconnected(self) -> None:
        self._end("the connection was lost")

    def _end(self, reason: str) -> None:
        self._messages.put(reason)
        self._receipts.put(reason)

    @staticmethod
    def _take(frames: SimpleQueue[Frame | str]) -> Frame:
        frame = frames.get()
        if isinstance(frame, str):
            sys.exit(frame)
        return frame
