import json
import subprocess
import sys
from http.client import HTTPConnection

import mock_llm


def test_the_server_runs_as_a_process_and_limits_its_rate():
    command = [sys.executable, mock_llm.__file__, "--rate=2"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        url = process.stdout.readline().decode().strip()
        connection, statuses = HTTPConnection(url.removeprefix("http://")), []
        while 429 not in statuses:
            connection.request("POST", "/v1/responses", json.dumps({"model": "m", "input": "x"}))
            reply = connection.getresponse()
            reply.read()
            statuses.append(reply.status)
        connection.request("GET", "/stats")
        stats = json.load(connection.getresponse())
        connection.close()
    assert process.returncode == 0
    assert statuses[:2] == [200, 200]
    assert (stats["requests"], stats["refused"], stats["connections"]) == (len(statuses), 1, 1)
