"""The exceptions of real database, gRPC and mail clients, and of programs."""

import select
import smtplib
import socket
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import grpc
import psycopg
import pytest
import redis
import sqlalchemy
from play import outcomes

from callsheet import Agent, ToolError, tool
from callsheet.policy.doubt import is_transient, leaves_doubt, says_no
from callsheet.testing import ScriptedModel, call


def failure(function, *args, **options):
    with pytest.raises(Exception) as raised:
        function(*args, **options)
    return raised.value


def is_a_no(cause):
    error = ToolError("There is no such refund.")
    error.__cause__ = cause
    return says_no(error)


@pytest.fixture
def closed_port():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield deaf.getsockname()[1]


@contextmanager
def serving(handle):
    """The port of a server that gives one connection to `handle`, and refuses any other."""

    def serve():
        with listener:
            connection = listener.accept()[0]
        with connection:
            handle(connection)

    listener = socket.create_server(("127.0.0.1", 0))
    listener.settimeout(30)
    with ThreadPoolExecutor(1) as pool:
        port, served = listener.getsockname()[1], pool.submit(serve)
        yield port
        served.result()


def with_psycopg(url, statement):
    with psycopg.connect(url) as connection:
        connection.execute(statement)


def with_sqlalchemy(url, statement):
    url = url.replace("postgresql:", "postgresql+psycopg:")
    with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
        connection.exec_driver_sql(statement)


@pytest.fixture
def database(postgres_url):
    with_psycopg(postgres_url, "CREATE TABLE refunds (id int CHECK (id > 0))")
    return postgres_url


@pytest.mark.parametrize("execute", [with_psycopg, with_sqlalchemy])
def test_a_write_whose_commit_is_not_answered_is_not_repeated(postgres, database, execute):
    def lose_the_answer_to_commit(client):
        with socket.create_connection(("127.0.0.1", postgres.port)) as server:
            while data := (source := select.select([client, server], [], [])[0][0]).recv(65536):
                (server if source is client else client).sendall(data)
                if source is client and b"COMMIT" in data:
                    server.recv(999)
                    return

    @tool(once="{order}")
    def refund(order: str):
        execute(urls.pop(), "INSERT INTO refunds VALUES (1)")

    with serving(lose_the_answer_to_commit) as port:
        urls = [database, database.replace(f":{postgres.port}/", f":{port}/")]
        request = call("refund", order="A")
        run = Agent(ScriptedModel(request, request, "Done."), [refund]).run("Go.")
    with psycopg.connect(database) as connection:
        rows = connection.execute("SELECT * FROM refunds").fetchall()
    assert (outcomes(run)[0], rows) == ("unknown", [(1,)])


@pytest.mark.parametrize("execute", [with_psycopg, with_sqlalchemy])
def test_what_postgres_rolled_back_leaves_no_doubt(database, execute):
    for statement, doubt, transient in [
        ("INSERT INTO refunds VALUES (0)", False, False),
        ("INSERT INTO nothing VALUES (1)", False, False),
        ("SET statement_timeout = 10; SELECT pg_sleep(9)", False, False),
        ("DO $$ BEGIN RAISE 'Too late.'; END $$", False, False),
        ("DO $$ BEGIN RAISE serialization_failure; END $$", False, True),
        ("DO $$ BEGIN RAISE statement_completion_unknown; END $$", True, False),
        ("SELECT pg_terminate_backend(pg_backend_pid())", True, True),
    ]:
        error = failure(execute, database, statement)
        assert (leaves_doubt(error), is_transient(error)) == (doubt, transient), statement


@pytest.mark.parametrize("execute", [with_psycopg, with_sqlalchemy])
def test_a_database_that_is_down_leaves_no_doubt_and_has_not_said_no(closed_port, execute):
    error = failure(execute, f"postgresql://postgres@127.0.0.1:{closed_port}/a", "SELECT 1")
    assert (leaves_doubt(error), is_transient(error), is_a_no(error)) == (False, True, False)


def test_sqlite_refuses_and_a_busy_one_has_not_said_no(tmp_path):
    path = tmp_path / "refunds.db"
    with closing(sqlite3.connect(path)) as db, closing(sqlite3.connect(path, timeout=0)) as other:
        db.execute("CREATE TABLE refunds (id int CHECK (id > 0))")
        assert not leaves_doubt(failure(db.execute, "INSERT INTO refunds VALUES (0)"))
        assert not leaves_doubt(failure(db.execute, "INSERT INTO nothing VALUES (1)"))
        db.rollback()
        db.execute("BEGIN EXCLUSIVE")
        busy = failure(other.execute, "INSERT INTO refunds VALUES (1)")
    assert (leaves_doubt(busy), is_transient(busy), is_a_no(busy)) == (False, True, False)


def test_a_damaged_sqlite_file_leaves_doubt(tmp_path):
    path = tmp_path / "refunds.db"
    with_sqlalchemy(f"sqlite:///{path}", "CREATE TABLE refunds (id int)")
    path.write_bytes(path.read_bytes()[:100].ljust(8192, b"\xff"))
    assert leaves_doubt(failure(with_sqlalchemy, f"sqlite:///{path}", "DELETE FROM refunds"))


def test_a_row_that_sqlalchemy_did_not_find_is_a_no():
    with sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool).begin() as connection:
        error = failure(connection.exec_driver_sql("SELECT 1 WHERE 0").one)
    assert is_a_no(error)
    assert not leaves_doubt(error)


def test_a_command_that_redis_could_not_send_again_leaves_doubt():
    def hang_up_at_the_write(connection):
        while (data := connection.recv(999)) and b"INCR" not in data:
            connection.sendall(b"+OK\r\n" * data.count(b"*"))

    retry = redis.retry.Retry(redis.backoff.NoBackoff(), 1)
    with serving(hang_up_at_the_write) as port:
        error = failure(redis.Redis("127.0.0.1", port, protocol=2, retry=retry).incr, "refunds")
    assert isinstance(error.__cause__, ConnectionRefusedError)
    assert leaves_doubt(error)


@pytest.fixture(scope="module")
def grpc_port():
    """A server that fails with the status named in the request."""

    def pay(request, context):
        if request == b"hang":
            ended = threading.Event()
            if context.add_callback(ended.set):
                ended.wait()
        elif request != b"succeed":
            context.abort(grpc.StatusCode[request.decode()], "Failed.")
        return b"a receipt of over twenty bytes"

    methods = {"Pay": grpc.unary_unary_rpc_method_handler(pay)}
    with ThreadPoolExecutor(2) as pool:
        server = grpc.server(pool, [grpc.method_handlers_generic_handler("Bank", methods)])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        yield port
        server.stop(None).wait()


GRPC_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", 20)]


def with_grpc(port, request, timeout=30):
    with grpc.insecure_channel(f"ipv4:127.0.0.1:{port}", GRPC_OPTIONS) as channel:
        channel.unary_unary("/Bank/Pay")(request.encode(), timeout=timeout)


def test_each_grpc_status(grpc_port):
    names = [code.name for code in grpc.StatusCode if code.name != "OK"]
    errors = {name: failure(with_grpc, grpc_port, name) for name in names}

    def those(test):
        return {name for name, error in errors.items() if test(error)}

    assert those(is_transient) == {"UNAVAILABLE", "DEADLINE_EXCEEDED"}
    assert those(leaves_doubt) == those(is_transient) | {
        "CANCELLED",
        "UNKNOWN",
        "INTERNAL",
        "DATA_LOSS",
    }
    assert those(is_a_no) == {"NOT_FOUND"}


def test_grpc_failures_that_the_client_raises_itself(grpc_port, closed_port):
    assert leaves_doubt(failure(with_grpc, grpc_port, "hang", timeout=0.05))
    assert leaves_doubt(failure(with_grpc, grpc_port, "succeed"))  # the answer is too large
    assert not leaves_doubt(failure(with_grpc, closed_port, "succeed"))


@pytest.mark.parametrize(("status", "doubt"), [("INTERNAL", True), ("ALREADY_EXISTS", False)])
async def test_the_async_grpc_client(grpc_port, status, doubt):
    async with grpc.aio.insecure_channel(f"ipv4:127.0.0.1:{grpc_port}", GRPC_OPTIONS) as channel:
        with pytest.raises(grpc.RpcError) as raised:
            await channel.unary_unary("/Bank/Pay")(status.encode())
    assert leaves_doubt(raised.value) is doubt


def send_mail(port):
    with smtplib.SMTP("127.0.0.1", port, local_hostname="localhost") as client:
        client.sendmail("a@example.com", "b@example.com", "Refunded.")


@pytest.mark.parametrize(
    ("step", "answer", "doubt"),
    [
        (b"mail", b"550 Not from you", False),
        (b"rcpt", b"550 No such user", False),
        (b".", b"554 Looks like spam", False),
        (b".", b"nonsense", True),
        (b".", None, True),
        (b"quit", b"421 Going down", True),
    ],
)
def test_mail_is_in_doubt_unless_the_server_turned_it_away(step, answer, doubt):
    answers = {b"data": b"354 Go on", b"refu": b"", b"quit": b"221 Bye", step: answer}

    def speak_smtp(connection):
        connection.sendall(b"220 Ready\r\n")
        with connection.makefile("rb") as lines:
            for line in lines:
                if (reply := answers.get(line.strip()[:4].lower(), b"250 OK")) is None:
                    return
                connection.sendall(reply and reply + b"\r\n")

    with serving(speak_smtp) as port:
        assert leaves_doubt(failure(send_mail, port)) is doubt


def test_a_mail_server_that_is_down_leaves_no_doubt(closed_port):
    assert not leaves_doubt(failure(send_mail, closed_port))


def test_a_program_that_started_may_have_done_its_work(tmp_path):
    assert leaves_doubt(failure(subprocess.run, ["sh", "-c", "exit 7"], check=True))
    assert leaves_doubt(failure(subprocess.run, "exit 7", shell=True, check=True))
    assert leaves_doubt(failure(subprocess.run, ["sleep", "9"], timeout=0.01))
    assert not leaves_doubt(failure(subprocess.run, [tmp_path / "missing"]))
