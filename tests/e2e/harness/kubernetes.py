"""What a scripted Kubernetes API server reads and says."""

import json
from urllib.parse import parse_qsl


def endpoint_slice(name, port, *pods, version="1"):
    """A pod is an address, or an address and its conditions."""
    pods = [(pod, {}) if isinstance(pod, str) else pod for pod in pods]
    return {"metadata": {"name": name, "resourceVersion": version}, "addressType": "IPv4",
            "ports": [{"name": "admin", "port": 9, "protocol": "TCP"},
                      {"name": "http", "port": port, "protocol": "TCP"}],
            "endpoints": [{"addresses": [ip], "conditions": state} for ip, state in pods] or None}


def page(*slices, version="1", more=None):
    return json.dumps({"metadata": {"resourceVersion": version, "continue": more}, "items": slices})


def event(kind, subject):
    return json.dumps({"type": kind, "object": subject}) + "\n"


def query(request):
    return dict(parse_qsl(request.target.partition("?")[2]))
