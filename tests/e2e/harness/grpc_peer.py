"""A real gRPC server and client. Messages are plain bytes, so there is nothing to compile."""

import queue
from concurrent.futures import ThreadPoolExecutor

import grpc

OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0),
           ("grpc.enable_retries", 0), ("grpc.use_local_subchannel_pool", 1)]
KINDS = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")


class GrpcServer:
    """Serves each function in `methods` as /test/KIND, or under its own path if it is unary."""

    def __init__(self, address, credentials=None, workers=8, **methods):
        self.methods = methods
        self.url = f"{'https' if credentials else 'http'}://{address}"
        self._server = grpc.server(ThreadPoolExecutor(workers), [self], options=OPTIONS)
        if credentials:
            self._server.add_secure_port(address, credentials)
        else:
            self._server.add_insecure_port(address)
        self._server.start()

    def service(self, details):
        name = details.method.removeprefix("/test/")
        kind = name if name in KINDS else "unary_unary"
        method = self.methods.get(name)
        return method and getattr(grpc, f"{kind}_rpc_method_handler")(method)

    def stop(self, grace=None):
        self._server.stop(grace).wait()


class GrpcClient:
    """Has a member for each kind of call."""

    def __init__(self, address, credentials=None):
        self.channel = grpc.secure_channel(address, credentials, OPTIONS) if credentials \
            else grpc.insecure_channel(address, OPTIONS)
        for kind in KINDS:
            setattr(self, kind, getattr(self.channel, kind)(f"/test/{kind}"))

    def close(self):
        self.channel.close()


class Outbox(queue.SimpleQueue):
    """A stream of requests that the test feeds. None ends it."""

    def __iter__(self):
        return iter(self.get, None)
