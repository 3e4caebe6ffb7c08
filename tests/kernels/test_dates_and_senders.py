"""The `date` and `sender` columns, on formats from the RFCs and from real mail."""

import datetime
import email.parser
import email.utils
import re

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastnb import Classifier
from fastnb.inputs.chunks import build_chunk
from fastnb.model.named_rows import NamedRowBuilder
from fastnb.model.scoring import BinaryRowScorer
from tests.support import build_mail, load_raw_mail

DATES = {
    "Mon, 4 Mar 2024 09:15:07 +0000": "2024-03-04T09:15:07Z",
    "4 Mar 2024 09:15 -0330": "2024-03-04T12:45:00Z",
    "Thu,\n 13\n Feb\n 1969\n 23:32\n -0330 (Newfoundland Time)": "1969-02-14T03:02:00Z",
    "Fri, 21 Nov 1997 09(a (nested) 12:00):  55  :  06 -0600": "1997-11-21T15:55:06Z",
    "(5 May) 21 Nov 97 09:55:06 GMT": "1997-11-21T09:55:06Z",
    "1 jan 49 00:00 est": "2049-01-01T05:00:00Z",
    "1 January 50 00:00 PDT": "1950-01-01T07:00:00Z",
    "Wed, 01 May 0102 08:40:01 +0800": "2002-05-01T00:40:01Z",
    "1 May 2002 08:40 +0200 EST": "2002-05-01T06:40:00Z",
    "1 May 2002 08:40 XYZ": "2002-05-01T08:40:00Z",
    "1 May 2002 08:40 GMT+1": "2002-05-01T07:40:00Z",
    "1 May 2002 8.40.5 0530": "2002-05-01T03:10:05Z",
    "28 Jun 01 10:05:15 PM": "2001-06-28T22:05:15Z",
    "28 Jun 01 12:05:15 AM": "2001-06-28T00:05:15Z",
    "Mon Mar  4 09:15:00 +0100 2024": "2024-03-04T08:15:00Z",
    "Monday, 04-Mar-24 09:15:00 GMT": "2024-03-04T09:15:00Z",
    "2024-03-04T09:15:00.123-08:00": "2024-03-04T17:15:00Z",
    "31 Dec 2016 23:59:60 +0000": "2016-12-31T23:59:59Z",
    "31 Dec 2016 23:00 -0100": "2017-01-01T00:00:00Z",
    "1 Jan 2017 00:00 +0100": "2016-12-31T23:00:00Z",
    "1 Mar 2000 00:00 +0100": "2000-02-29T23:00:00Z",
    "31 Dec 2261 23:00 -0200": "2262-01-01T01:00:00Z",
}
INVALID_DATES = [
    "", "soon", "03-04-2026", "4 Mar 2024", "29 Feb 1900 10:00", "0 Mar 2024 10:00",
    "4 Mar 2024 24:00", "4 Mar 2024 10:60", "4 Mar 2024 10:00 +2400", "4 Mar 3609 10:00",
    "2024-13-01 10:00", f"4 Mar {'9' * 30} 10:00",
]  # fmt: skip
SENDERS = {
    "Ann <Ann@Example.com>": "Ann@Example.com",
    "ann@example.com (Ann <x@y>)": "ann@example.com",
    '"Lee, Ann \\" <boss@bank.example>" <ann@example.com>': "ann@example.com",
    "Lee, Ann <ann@example.com>": "ann@example.com",
    "boss@bank.example <ann@example.com>": "ann@example.com",
    "=?utf-8?q?=3Cboss=40bank.example=3E?= <ann@example.com>": "ann@example.com",
    "=?utf-8?q?Ann_=3Cann=40example.com=3E?=": "ann@example.com",
    '"Ann <ann@example.com>': "ann@example.com",
    "Ann :-( <ann@example.com>": "ann@example.com",
    "Ann Lee ann@example.com today": "ann@example.com",
    "ann@example.com, Bob <bob@example.com>": "ann@example.com",
    "Staff: ann@example.com, bob@example.com;": "ann@example.com",
    "<@one.example,@two.example:ann@example.com>": "ann@example.com",
    "Pete(A \\) chap) <pete(his account)@silly . test(his host)>": "pete@silly.test",
    '"ann lee"@example.com': '"ann lee"@example.com',
    "ann@[IPv6:::1]": "ann@[IPv6:::1]",
    "Jörg\n <jörg@bücher.example>": "jörg@bücher.example",
    "root (Cron Daemon)": "root",
    "Ann Lee": "",
    '"Ann"': "",
    "Mailer <>": "",
}


def read_column(column, mails):
    row_builder = NamedRowBuilder([column], BinaryRowScorer())
    (rows,) = Classifier().map_chunks(row_builder.build_rows, iter([build_chunk(mails)]), 1)
    return [cell for (cell,) in rows]


def read_field_column(column, field, values):
    return read_column(column, [build_mail("x", "To: b", f"{field}: {value}") for value in values])


def format_utc(timestamp):
    timestamp = timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=datetime.UTC)
    return f"{timestamp.astimezone(datetime.UTC):%Y-%m-%dT%H:%M:%SZ}"


def test_date_column_is_iso_utc_or_empty():
    assert dict(zip(DATES, read_field_column("date", "Date", DATES), strict=True)) == DATES
    assert read_field_column("date", "Date", INVALID_DATES) == [""] * len(INVALID_DATES)
    timestamps = pd.to_datetime(pd.Series(["", *DATES.values()])).dt.as_unit("ns")
    assert timestamps.isna().sum() == 1


def test_sender_column_is_first_address():
    assert dict(zip(SENDERS, read_field_column("sender", "From", SENDERS), strict=True)) == SENDERS


def test_date_column_uses_first_top_level_field():
    first_field, second_field = (f"Date: {day} Mar 2024 09:15 +0000" for day in (4, 5))
    forwarded_mail = build_mail(build_mail("x", second_field), "Content-Type: message/rfc822")
    assert read_column("date", [build_mail("x", first_field, second_field), forwarded_mail]) == [
        "2024-03-04T09:15:00Z",
        "",
    ]


@given(
    st.datetimes(datetime.datetime(1901, 1, 1), datetime.datetime(2261, 1, 1)),
    st.integers(-1439, 1439),
)
def test_date_column_converts_any_offset_to_utc(timestamp, offset_minutes):
    timestamp = timestamp.replace(
        tzinfo=datetime.timezone(datetime.timedelta(minutes=offset_minutes))
    )
    field_values = [email.utils.format_datetime(timestamp), timestamp.isoformat()]
    assert read_field_column("date", "Date", field_values) == [format_utc(timestamp)] * 2


@given(st.lists(st.sampled_from([*'()<>[]"\\@,;:.-+/ a', "12", "2024", "Mar", "pm"])).map("".join))
def test_malformed_date_and_sender_stay_in_bounds(value):
    for date in read_field_column("date", "Date", [value, f"4 Mar 2024 {value}"]):
        assert date == "" or datetime.datetime.fromisoformat(date)
    assert len(read_field_column("sender", "From", [value])[0]) <= len(value)


@pytest.mark.parametrize("corpus", ["spamassassin", "nvdimm"])
def test_columns_match_standard_library_on_corpus(corpus):
    """Compare only dates that `email` parses correctly: it ignores PM and misreads year 0102."""
    mails = load_raw_mail(corpus)
    headers = list(map(email.parser.BytesHeaderParser().parsebytes, mails))
    comparable_date = re.compile(
        r"[\w, ]+ (?!0102)\d+ [\d:]+( [+-]\d{4}| (?![AP]M)[A-Z]+)?( \(.*\))?"
    )
    dates = [
        (date, format_utc(email.utils.parsedate_to_datetime(header["date"])))
        for date, header in zip(read_column("date", mails), headers, strict=True)
        if comparable_date.fullmatch(str(header["date"]))
    ]
    senders = [
        (sender, address)
        for sender, header in zip(read_column("sender", mails), headers, strict=True)
        if isinstance(header["from"], str) and (address := email.utils.parseaddr(header["from"])[1])
    ]
    for pairs in (dates, senders):
        assert len(pairs) > 0.95 * len(mails)
        assert [pair for pair in pairs if pair[0] != pair[1]] == []
