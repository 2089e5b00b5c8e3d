"""Results that are made with the libraries that tools really use."""

import io
import json
import threading
from collections import UserDict
from dataclasses import dataclass, field
from email import message_from_string
from subprocess import CompletedProcess
from types import SimpleNamespace
from xml.etree.ElementTree import fromstring
from zoneinfo import ZoneInfo

import pytest
from play import play, told
from pydantic import BaseModel, Field, RootModel

from callsheet import Code, tool
from callsheet.testing import call
from callsheet.tools.results import simplify


def plain(value):
    return simplify(value)[0]


def read(function):
    (text,) = told(play([tool(function, name="fetch", effect="read")], call("fetch")))
    return json.loads(text)


def test_a_frame_keeps_its_labels_and_says_what_is_missing():
    import pandas as pd

    frame = pd.DataFrame(
        {
            "sown": pd.to_datetime(["2031-03-01", None]),
            "rows": pd.array([None, 2], dtype="Int64"),
            "kg": pd.array([0.1, None], dtype="float32"),
            "ph": pd.array([None, 6.1], dtype="Float32"),
            "bed": pd.Categorical(["a", None]),
        },
        index=pd.Index(["kale", "kale"], name="crop"),
    )
    first = {"sown": "2031-03-01T00:00:00", "rows": None, "kg": 0.1, "ph": None, "bed": "a"}
    second = {"sown": None, "rows": 2, "kg": None, "ph": 6.1, "bed": None}
    assert plain(frame) == [{"crop": "kale", **first}, {"crop": "kale", **second}]
    assert plain(pd.DataFrame([[1, 2]], columns=["a", "a"])) == [{"a": 1, "a_": 2}]
    assert plain(
        [pd.NA, pd.NaT, pd.Period("2031-03"), pd.Timedelta(days=1), pd.Interval(0, 5)]
    ) == [None, None, "2031-03", "P1D", "(0, 5]"]


def test_a_series_keeps_its_labels():
    import pandas as pd

    sales = pd.DataFrame({"shop": ["n", "n", "s"], "year": [1, 2, 1], "sum": [3, 4, 5]})
    assert plain(sales["sum"]) == [3, 4, 5]
    assert plain(sales.groupby("shop")["sum"].sum()) == {"n": 7, "s": 5}
    assert plain(sales.groupby(["shop", "year"])["sum"].sum()) == sales.to_dict("records")
    assert plain(sales.dtypes)["sum"] == "int64"
    assert plain(sales.iloc[2]) == {"shop": "s", "year": 1, "sum": 5}


def test_numpy_keeps_its_dates_and_field_names():
    import numpy as np

    days = np.array([["2031-03-01", "NaT"]], dtype="datetime64[ns]")
    assert plain(days) == [["2031-03-01T00:00:00.000000000", None]]
    assert plain([np.timedelta64(2, "D"), np.timedelta64(5, "ns")]) == ["P2D", "5 nanoseconds"]
    assert plain(np.array([(1, 0.1)], dtype=[("id", "i4"), ("kg", "f4")])) == [{"id": 1, "kg": 0.1}]
    assert plain(np.ma.array([0.1, 2], mask=[0, 1], dtype="f4")) == [0.1, None]
    assert plain([np.longdouble(1.5), np.bool_(True), np.ma.masked]) == [1.5, True, None]
    with pytest.raises(ValueError, match="values; return a page"):
        plain([np.broadcast_to(0, (10**6, 10**6))])


@pytest.mark.parametrize("mode", ["RGB", "P", "CMYK", "F"])
def test_a_pillow_image_is_an_image(mode):
    import PIL.Image

    shown, (image,) = simplify({"chart": PIL.Image.new(mode, (3, 2))})
    assert shown == {"chart": "[image 1: image/png]"}
    assert PIL.Image.open(io.BytesIO(image.data)).size == (3, 2)


def test_a_buffer_or_a_binary_file_is_read_whole(tmp_path):
    import PIL.Image

    PIL.Image.new("RGB", (3, 2)).save(buffer := io.BytesIO(), "JPEG")
    (path := tmp_path / "a.jpg").write_bytes(buffer.getvalue())
    with path.open("rb") as file, PIL.Image.open(path) as opened:
        images = simplify([buffer, file, opened])[1]
    assert [image.data for image in images[:2]] == [buffer.getvalue()] * 2
    assert images[2].media_type == "image/jpeg"


class Line(BaseModel):
    part_id: int = Field(validation_alias="partId", serialization_alias="PART")


class Order(BaseModel):
    order_id: int = Field(alias="orderId")
    lines: dict[str, RootModel[list[Line]]]


ORDER = {"orderId": 1, "lines": {"order_id": [{"partId": 2}]}}


def test_a_model_is_shown_as_a_tool_would_take_it_and_as_its_stub_says():
    assert plain(Order(**ORDER)) == ORDER

    def latest() -> Order:
        return Order(**ORDER)

    code = '(await latest())["lines"]["order_id"][0]["partId"]'
    assert told(play([Code([latest])], call("run_code", code=code))) == ["2"]


def test_an_odd_value_hides_nothing_else_and_shows_nothing_private():
    class Sku:
        def __str__(self):
            return "SKU-7"

    class Client:
        key = "k-private"

        def __repr__(self):
            return f"Client({self.key})"

    class Broken:
        def to_dict(self):
            raise RuntimeError("k-private")

    @dataclass
    class Shelf:
        _id: int
        _key: str = "k-private"
        above: list = field(default_factory=list)

    shelf = Shelf(1)
    shelf.above.append(shelf)
    odd = [Sku(), ZoneInfo("UTC"), KeyError(1), Client(), Broken(), shelf]
    assert read(lambda: [*odd, SimpleNamespace(a=1, _key="k-private")]) == [
        "SKU-7",
        "UTC",
        "KeyError: 1",
        "[a value of type Client, which cannot be shown]",
        "[a value of type Broken, which cannot be shown]",
        {"_id": 1, "above": ["[the Shelf that contains this]"]},
        {"a": 1},
    ]


def test_sqlalchemy_queries_and_rows_are_read_on_the_tools_thread():
    from sqlalchemy import Column, Integer, String, create_engine, event, select
    from sqlalchemy.orm import Session, declarative_base
    from sqlalchemy.pool import StaticPool

    class Tree(declarative_base()):
        __tablename__ = "trees"
        id = Column(Integer, primary_key=True)
        name = Column(String)

    options = {"poolclass": StaticPool, "connect_args": {"check_same_thread": False}}
    engine, threads = create_engine("sqlite://", **options), set()
    Tree.metadata.create_all(engine)
    event.listen(engine, "before_cursor_execute", lambda *_: threads.add(threading.get_ident()))

    def fetch():
        threads.add(threading.get_ident())
        session.add(oak := Tree(name="oak"))
        session.commit()
        return oak, session.query(Tree), session.execute(select(Tree.name))

    with Session(engine) as session:
        oak = {"id": 1, "name": "oak"}
        assert read(fetch) == [oak, [oak], [{"name": "oak"}]]
        assert len(threads) == 1
        session.add(elm := Tree(name="elm"))
        session.commit()
    assert plain(elm) == {"id": 2, "name": "[not loaded]"}
    engine.dispose()


def test_django_queries_are_read_where_django_allows_it(tmp_path):
    import django
    from django.conf import settings
    from django.db import connection, models
    from django.utils.translation import gettext_lazy

    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": tmp_path / "db"}
    settings.configure(DATABASES={"default": database}, USE_I18N=False)
    django.setup()

    class Hive(models.Model):
        name = models.TextField()

        class Meta:
            app_label = "bees"

    with connection.schema_editor() as editor:
        editor.create_model(Hive)
    Hive.objects.create(name="north")
    connection.close()

    @dataclass
    class Report:
        hives: object

    def fetch():
        names = Hive.objects.values_list("name", flat=True)
        return Report(Hive.objects.all()), {"names": names}, Hive.objects, gettext_lazy("Bees")

    hives = [{"id": 1, "name": "north"}]
    assert read(fetch) == [{"hives": hives}, {"names": ["north"]}, hives, "Bees"]

    async def fetch_async():
        return Hive.objects.all()

    assert read(fetch_async) == hives


@pytest.mark.slow
def test_a_matplotlib_figure_is_an_image():
    from matplotlib.figure import Figure

    assert [image.media_type for image in simplify(Figure((1, 1)))[1]] == ["image/png"]


def test_records_of_other_libraries_keep_their_content():
    import httpx
    import msgspec
    import pandas as pd
    from pydantic import v1

    class Old(v1.BaseModel):
        part_id: int = v1.Field(alias="partId")

    class Fast(msgspec.Struct):
        size: int

    groups = pd.DataFrame({"bin": ["a"]}).groupby("bin")
    for value, expected in [
        (Old(partId=1), {"partId": 1}),
        (Fast(2), {"size": 2}),
        (groups, {"a": [{"bin": "a"}]}),
        (message_from_string("Subject: Hi\n\nThe body"), "Subject: Hi\n\nThe body"),
        (fromstring("<a>b</a>"), "<a>b</a>"),
        (
            CompletedProcess(["k-private"], 1, b"o"),
            {"returncode": 1, "stdout": "o", "stderr": None},
        ),
        (httpx.Response(404, text="Gone"), {"status_code": 404, "text": "Gone"}),
    ]:
        assert plain(value) == expected


def test_a_mapping_that_fails_hides_nothing_else():
    class Expired(UserDict):
        def __getitem__(self, key):
            raise ConnectionError

    assert plain([1, Expired(a=1)]) == [1, "[a value of type Expired, which cannot be shown]"]


def test_peewee_and_polars_queries_are_read():
    import peewee
    import polars

    def parts():
        class Part(peewee.Model):
            name = peewee.CharField()

        Part.bind(peewee.SqliteDatabase(":memory:"))  # each thread would get its own
        Part.create_table()
        Part.create(name="bolt")
        return [Part.select(), polars.LazyFrame({"n": [1, None]})]

    assert read(parts) == [[{"id": 1, "name": "bolt"}], [{"n": 1}, {"n": None}]]
