"""`auricle serve`, as a real process on loopback."""

import base64
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPResponse

import numpy as np
import pytest

import auricle
from auricle.encoding.encoder import loaded_model
from auricle.encoding.pipeline import Pipeline
from auricle.server.batcher import Batcher

from ..support import toys
from ..support.audio_files import by_soundfile
from ..support.serving import serving

openai = pytest.importorskip("openai")
pytest.importorskip("starlette")

CLIPS = [by_soundfile(toys.sound(0.2 + 0.4 * n, seed=n), format="WAV") for n in range(8)]
LIMITS = ["--max-body-mib", 1, "--max-seconds", 20]


def in_base64(data):
    return base64.b64encode(data).decode()


def data_url(data):
    return f"data:audio/wav;base64,{in_base64(data)}"


def part(data):
    return {"type": "input_audio", "input_audio": {"data": in_base64(data), "format": "wav"}}


def ask(server, body=None, path="/v1/embeddings", **headers):
    data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("GET" if body is None else "POST", path, data, named)
        return answer_of(connection.getresponse())


def answer_of(response):
    text = response.read().decode()
    answer = json.loads(text) if text.startswith("{") else {"error": {"message": text}}
    return response.status, answer["error"]["message"] if "error" in answer else answer


def vectors_in(answer):
    return np.float32([entry["embedding"] for entry in answer["data"]])


def begun(server, header):
    """Sends a request's head, and returns the socket once the server has asked for the body."""
    client = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    head = f"POST /v1/embeddings HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n{header}"
    client.sendall(f"{head}\r\n\r\n".encode())
    client.recv(1, socket.MSG_PEEK)
    return client


def answer_on(client):
    with client, HTTPResponse(client) as response:
        response.begin()
        return answer_of(response)


def wait_until(is_so):
    deadline = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def server(toy):
    with serving("-m", toy.path, "--device", "cpu", "--padding", 0, *LIMITS) as process:
        yield process
    assert process.log == "terminated\n"


@pytest.fixture(scope="module")
def expected(toy):
    encoder = auricle.load(toy.path, device="cpu")
    return np.stack([encoder.encode(clip, pool="mean", padding=0) for clip in CLIPS])


@pytest.mark.parametrize("format", [{}, {"encoding_format": "float"}])
def test_the_openai_client(server, expected, toy, format):
    with openai.OpenAI(base_url=f"http://127.0.0.1:{server.port}/v1", api_key="none") as client:
        (model,) = client.models.list()
        assert model.id == toy.path.name and model.settings["pool"] == "mean"
        answer = client.embeddings.create(model=model.id, input=[*map(data_url, CLIPS)], **format)
        np.testing.assert_array_equal(np.float32([x.embedding for x in answer.data]), expected)
        assert answer.usage.prompt_tokens == 640
        with pytest.raises(openai.BadRequestError, match="takes no text"):
            client.embeddings.create(model="any", input="hello")


@pytest.mark.parametrize(
    "body",
    [
        {"input": data_url(CLIPS[1]), "dimensions": 32},
        {"input": [part(CLIPS[1])]},
        {"input": [{"content": [part(CLIPS[1])]}]},
        {"input": [{"input_audio": {"data": base64.encodebytes(CLIPS[1]).decode()}}]},
        {"messages": [{"role": "user", "content": [part(CLIPS[1])]}]},
        {
            "messages": [
                {"content": [{"type": "audio_url", "audio_url": {"url": data_url(CLIPS[1])}}]}
            ]
        },
    ],
    ids=range(6),
)
def test_the_shapes_of_llama_cpp_and_vllm(server, expected, body):
    np.testing.assert_array_equal(vectors_in(ask(server, body)[1]), expected[[1]])


def test_a_multipart_upload(server, expected):
    def form(*parts, end=b"--edge--"):
        head = b"--edge\r\nContent-Disposition: form-data; name="
        body = b"".join(head + name + b"\r\n\r\n" + data + b"\r\n" for name, data in parts)
        return ask(server, body + end, Content_Type="multipart/form-data; boundary=edge")

    files = [(b'file; filename="a.wav"', CLIPS[n]) for n in (3, 0)]
    _, answer = form(*files, (b"encoding_format", b"base64"))
    found = [np.frombuffer(base64.b64decode(x["embedding"]), "<f4") for x in answer["data"]]
    np.testing.assert_array_equal(found, expected[[3, 0]])
    status, message = form(files[0], (b'file; filename="b.txt"', b"words"))
    assert status == 400 and message.startswith("file[1] ('b.txt'): ")
    assert form(*files, end=b"") == (400, "the multipart body is cut off before its last boundary")
    assert form(*[(files[0][0], b"a")] * 300)[0] == 413
    assert form(files[0], (b"file", bytes(toys.SAMPLE)))[0] == 400
    assert ask(server, b"no parts", Content_Type="multipart/form-data")[0] == 400


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (b"\xff{", 400, "not JSON"),
        (b"[" * 100_000, 400, "not JSON"),
        ([], 400, "input or messages"),
        ({"input": []}, 400, "no audio"),
        ({"input": [[1, 2]]}, 400, "2 parts"),
        ({"input": [{"content": [part(b"a"), {"type": "text", "text": "a"}]}]}, 400, "2 parts"),
        ({"input": "data:audio/wav,RIFF"}, 400, "in base64"),
        ({"input": "data:audio/wav;base64,\ud800"}, 400, "not base64"),
        ({"input": [data_url(CLIPS[0]), data_url(CLIPS[5][:9999])]}, 400, "input[1]: "),
        ({"input": data_url(b"")}, 400, "input[0]: "),
        ({"input": data_url(CLIPS[0]), "layers": 1}, 400, "'layers' is unknown"),
        ({"input": data_url(CLIPS[0]), "dimensions": 8}, 400, "must be 32"),
        ({"input": data_url(CLIPS[0]), "encoding_format": "int8"}, 400, "float or base64"),
        ({"input": data_url(CLIPS[0]), "model": "openai/whisper-small"}, 404, "this server has"),
        ({"input": ["data:;base64,"] * 257}, 413, "over 256 clips"),
        ({"input": [data_url(CLIPS[7])] * 7}, 413, "past 20 s"),
        (
            {"input": data_url(by_soundfile(np.zeros(16000 * 3600, "f4"), format="FLAC"))},
            413,
            "past 20 s",
        ),
    ],
    ids=range(17),
)
def test_bad_requests(server, body, status, message):
    found, said = ask(server, body)
    assert found == status and message in said


def test_it_opens_no_path_and_no_url(server):
    with socket.create_server(("127.0.0.1", 0)) as bait:
        url = f"http://127.0.0.1:{bait.getsockname()[1]}/a.wav"
        for place in (url, str(toys.SAMPLE), toys.SAMPLE.as_uri()):
            items = [place, {"input_audio": {"url": place}}, {"audio_url": {"url": place}}]
            items.append(data_url(f"#EXTM3U\n#EXTINF:1,\n{place}\n#EXT-X-ENDLIST\n".encode()))
            assert [ask(server, {"input": [item]})[0] for item in items] == [400] * 4
        bait.setblocking(False)
        with pytest.raises(BlockingIOError):
            bait.accept()
    assert ask(server, path="/v1/models", Host="rebound.example")[0] == 400


def test_clients_at_once_get_their_own_bits_and_bad_audio_fails_alone(
    server, expected, tuned_kernels
):
    clips = [*CLIPS, b"not audio"] * 12
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda clip: ask(server, {"input": data_url(clip)}), clips))
    assert [status for status, _ in answers] == ([200] * 8 + [400]) * 12
    found = [vectors_in(answer)[0] for status, answer in answers if status == 200]
    np.testing.assert_array_equal(found, np.tile(expected, (12, 1)))


def test_waiting_requests_share_a_batch_and_a_cancelled_one_is_not_computed(toy, monkeypatch):
    model = loaded_model(auricle.load(toy.path, device="cpu"))
    real, sizes, may_go = model.runner.submit, [], threading.Event()

    def submit(forward, clips):
        sizes.append(len(clips))
        may_go.wait()
        return real(forward, clips)

    monkeypatch.setattr(model.runner, "submit", submit)
    batcher, futures = Batcher(Pipeline.checked(model, {"pool": "mean", "padding": 0}), 9), []
    for busy_threads in (1, 2):
        futures += batcher.submit([("first", CLIPS[0])])
        wait_until(lambda count=busy_threads: len(sizes) == count)
    futures += [batcher.submit([("later", CLIPS[0])])[0] for _ in range(9)]
    futures.pop().cancel(), may_go.set()
    assert len({future.result().vector.tobytes() for future in futures}) == 1
    assert sum(sizes) == 10 and len(sizes) <= 4


def test_a_client_that_sends_too_much_is_refused_before_it_has_sent_it(server):
    assert answer_on(begun(server, f"Content-Length: {1 << 40}"))[0] == 413
    client = begun(server, "Transfer-Encoding: chunked")
    client.sendall(b"100001\r\n" + b" " * 0x100001 + b"\r\n")
    assert answer_on(client) == (413, "the body is over this server's 1 MiB")


@pytest.mark.slow
def test_a_full_queue_slow_clients_and_hang_ups(toy):
    body = json.dumps({"input": [data_url(CLIPS[7])] * 20}).encode()
    header, impatient = (
        f"Content-Length: {len(body)}",
        "import auricle.server.limits as x; x.STALL_SECONDS = 3",
    )
    with serving("-m", toy.path, "--max-requests", 2, before=impatient) as server:
        stalled, leaving = begun(server, header), begun(server, header)
        assert answer_on(begun(server, header))[0] == 503 and ask(server, path="/health")[0] == 200
        leaving.sendall(body[:99]), leaving.close()
        assert answer_on(stalled)[0] == 408
        with begun(server, header) as leaving:
            leaving.sendall(body)
        slow = begun(server, header)
        for piece in (body[:9], body[9:99], body[99:]):
            slow.sendall(piece), time.sleep(0.1)
        assert answer_on(slow)[0] == 200
        # Both places are free again.
        for client in [begun(server, header) for _ in range(2)]:
            client.sendall(body)
            assert answer_on(client)[0] == 200
    assert server.log == "terminated\n"


def test_a_tables_recipe_an_api_key_and_sigterm(toy, tmp_path, cli):
    (audio := tmp_path / "a.wav").write_bytes(CLIPS[7])
    job = {"model": toy.path, "layers": [0, 1], "pool": "stats", "in_context": True}
    auricle.embed(audio, table := tmp_path / "t.npz", **job)
    assert "--pool cannot be given" in cli("serve", table, "--pool", "max")[2]
    with serving(table, variables={"AURICLE_API_KEY": "secret"}) as server:
        body = json.dumps({"input": data_url(CLIPS[7])}).encode()
        assert ask(server, body)[0] == ask(server, body, Authorization="Bearer s\xe9")[0] == 401
        assert [ask(server, path=x)[0] for x in ("/v1/models", "/health")] == [401, 200]
        client = begun(server, f"Authorization: Bearer secret\r\nContent-Length: {len(body)}")
        server.terminate()

        def has_stopped_listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", server.port)) != 0

        wait_until(has_stopped_listening)
        client.sendall(body)
        np.testing.assert_array_equal(
            vectors_in(answer_on(client)[1]), auricle.read(table).matrix()
        )
        assert server.wait(60) == 143


def test_what_stops_it_from_starting(toy, cli, server, monkeypatch):
    monkeypatch.delenv("AURICLE_API_KEY", raising=False)
    for host in ("0.0.0.0", ""):
        status, _, said = cli("serve", "--host", host, "--api-key", "")
        assert status == 2 and "needs an API key" in said
    assert "cannot listen on 127.0.0.1" in cli("serve", "--port", server.port)[2]
    assert "one vector for each clip" in cli("serve", "-m", toy.path, "--port", 0, "--pool", 2)[2]


@pytest.fixture
def started_with(monkeypatch):
    """Records the API key of each server that would have started."""
    keys = []
    monkeypatch.setattr(
        "auricle.server.running.serve",
        lambda listener, pipeline, limits, key, say: keys.append(key),
    )
    return keys


def test_a_key_from_a_file_loses_its_line_end(toy, cli, started_with, monkeypatch):
    monkeypatch.setenv("AURICLE_API_KEY", "secret\n")
    assert cli("serve", "-m", toy.path, "--port", 0)[0] == 0
    assert started_with == ["secret"]


def test_an_empty_name_for_the_results_does_not_serve_other_settings(toy, cli, started_with):
    status, _, said = cli("serve", "", "-m", toy.path, "--port", 0)
    assert status == 2 and "RESULTS is empty" in said and not started_with
