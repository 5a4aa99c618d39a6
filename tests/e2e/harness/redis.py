"""The real Redis."""

import subprocess

from .waiting import PATIENCE


class Redis:
    def __init__(self, port, folder):
        self.port, self.folder = port, folder
        self.url = f"redis://127.0.0.1:{port}"
        self.process = None

    def start(self, *options):
        self.process = subprocess.Popen(
            ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", "",
             *map(str, options)], cwd=self.folder, stdout=subprocess.DEVNULL)

    def stop(self):
        self.process.kill()
        self.process.wait(PATIENCE)

    def keys(self):
        return subprocess.run(["redis-cli", "-h", "127.0.0.1", "-p", str(self.port), "keys", "*"],
                              capture_output=True, text=True, check=True).stdout
