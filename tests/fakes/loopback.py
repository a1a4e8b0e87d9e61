"""What every stand-in for an outside service does to listen."""

import threading
from http.server import ThreadingHTTPServer


def serve(handler, **attributes):
    """A running server and its URL. The handler finds `attributes` on its `self.server`."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    vars(server).update(attributes)
    threading.Thread(target=server.serve_forever, args=[0.002], daemon=True).start()
    return server, f"http://127.0.0.1:{server.server_port}"
