"""A few faults in a valid sample. Random bytes seldom get past a parser's first check."""

import copy
import io
import json
import math
import re
import stat
import tarfile
import warnings
import zipfile

INTEGERS = [0, 1, -1, 2**31, 2**53, 2**62 - 1, 2**63, 2**64 - 1, 2**64, -(2**63) - 1, 10**400]
FLOATS = [0.0, -0.0, 0.5, 5e-324, 1e-300, 1e30, 1.7e308, -1.7e308, math.inf, -math.inf, math.nan]
TEXTS = ["", " ", "\0", "a\0b", "\ud800", "\udcff", "é\U0001f600", "\ufeff", "\r\n", "x" * 20_000]
NAMES = [
    *("", ".", "..", "../out", "a/../../out", "/out", "C:out", "a\\..\\b", "./a", "a/", "a//b"),
    *("a\0b", "a\nb", "\udcff", "é", "x" * 300, "x" * 20_000, "d/" * 50 + "f", ".git/config"),
]
PIECES = [
    *(b"\0", b"\xff", b"\xed\xa0\x80", b"\xef\xbb\xbf", b"\r", b"\n", b"\t", b" ", b'"', b"\\"),
    *(
        b"../",
        b"/",
        b"#",
        b"=",
        b"'''",
        b"\\377",
        b"\\u0000",
        b"\\ud800",
        b"\x1b[",
        b"\xe2\x80\xa8",
    ),
    *(b"\xff" * 4, b"\xff\xff\xff\x7f", bytes(4), b"1e999", b"9" * 5000, b"[" * 2000),
]
MEMBER_TYPES = [bytes([kind]) for kind in b"01234567LKSxg\0"]
PAX_KEYS = ["path", "linkpath", "size", "mtime", "hdrcharset", "GNU.sparse.map", "GNU.sparse.size"]


def times(rng):
    return range(rng.choice([1, 1, 1, 2, 2, 3, 6]))


def damaged(rng, data):
    data = bytearray(data)
    for _ in times(rng):
        at, source = rng.randint(0, len(data)), rng.randint(0, len(data))
        piece = rng.choice([rng.randbytes(1), rng.choice(PIECES), data[source : source + 40], b""])
        data[at : at + rng.choice([len(piece), len(piece), len(piece), 0, 20, len(data)])] = piece
    return bytes(data)


def sometimes_damaged(rng, data):
    return damaged(rng, data) if rng.random() < 0.15 else data


def changed_lines(rng, text, vocabulary):
    """`vocabulary` holds further lines that mean something to the parser."""
    lines = text.splitlines(keepends=True)
    for _ in times(rng):
        at = rng.randrange(len(lines))
        line, name = lines[at], _raw(rng.choice(NAMES))
        ways = [
            [b""],
            [line] * rng.choice([2, 600]),
            [rng.choice(vocabulary), line],
            [rng.choice(vocabulary)],
            [rng.choice(lines)],
            [damaged(rng, line)],
            [re.sub(rb"\d+", lambda _: b"%d" % rng.choice(INTEGERS), line, count=1)],
        ]
        if (path := re.search(rb"\w{1,20}\.py", line)) and rng.random() < 0.3:
            lines = [each.replace(path[0], name) for each in lines]
        else:
            lines[at : at + 1] = rng.choice(ways)
    return b"".join(lines)


def changed_json(rng, document):
    return sometimes_damaged(rng, json.dumps(changed_tree(rng, document)).encode())


def changed_tree(rng, document):
    """Each field is as likely to be hit as any other, however many rows repeat it."""
    root = [copy.deepcopy(document)]
    for _ in times(rng):
        fields = {}
        _list_fields(root, (), fields)
        choices = list(fields.values())
        values = [each for each in choices if not isinstance(each[0][0][each[0][1]], dict | list)]
        places = rng.choice(values if values and rng.random() < 0.6 else choices)
        if rng.random() < 0.25:  # sums and differences overflow only when several are odd
            pair = [_odd(rng, places[0][0][places[0][1]]) for _ in range(2)]
            for parent, key in places:
                parent[key] = copy.deepcopy(rng.choice(pair))
        else:
            parent, key = rng.choice(places)
            parent[key] = _odd(rng, parent[key])
    return root[0]


def _list_fields(node, path, fields):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        is_row = isinstance(node, list) or len(node) > 20
        here = (*path, str(value.get("kind")) if isinstance(value, dict) else "", is_row or key)
        fields.setdefault(here, []).append((node, key))
        if isinstance(value, dict | list):
            _list_fields(value, here, fields)


def _odd(rng, value):
    if rng.random() < 0.15 or value is None or isinstance(value, bool):
        return rng.choice([None, True, [], {}, *map(rng.choice, (INTEGERS, FLOATS, TEXTS))])
    if isinstance(value, str):
        return rng.choice([rng.choice(TEXTS), value + rng.choice(TEXTS), rng.choice(NAMES)])
    if isinstance(value, list):
        return rng.choice([[], value[1:], value[:1], copy.deepcopy(value[:1]) + value, value[::-1]])
    if isinstance(value, dict):
        key, rest = rng.choice([*value, "kind"]), dict(value)
        moved = rest.pop(key, 1)
        return rng.choice([{}, rest, {**rest, rng.choice(TEXTS): moved}, {**value, "more": 1}])
    return rng.choice(INTEGERS if isinstance(value, int) else FLOATS)


def changed_tar(rng, files):
    """Checksums stay right, so that the faults reach whatever reads the fields."""
    members = [(_tar_header(name, content), content) for name, content in files.items()]
    for _ in times(rng):
        member, content = rng.choice(members)
        match rng.randrange(8):
            case 0:
                member.name = rng.choice([*NAMES, *files, f"{rng.choice(list(files))}/x"])
            case 1:
                member.type, member.linkname = rng.choice(MEMBER_TYPES), rng.choice(NAMES)
            case 2:
                member.type, member.linkname = tarfile.SYMTYPE, rng.choice([*NAMES, *files])
            case 3:
                member.size = rng.choice([member.size + 1, -512, -1024, *INTEGERS[:-1]])
            case 4:
                member.pax_headers = {rng.choice(PAX_KEYS): str(rng.choice(INTEGERS + NAMES))}
            case 5:
                members.insert(0, (_tar_header(rng.choice([*NAMES, *files]), content), content))
            case _:
                rng.shuffle(members)
    blocks = []
    for member, content in members:
        form = tarfile.PAX_FORMAT if member.pax_headers else tarfile.GNU_FORMAT
        header = member.tobuf(form)
        if rng.random() < 0.05:
            header = _with_checksum(damaged(rng, header[:512]).ljust(512, b"\0")[:512])
        blocks += [header, content, bytes(-len(content) % 512)]
    return sometimes_damaged(rng, b"".join(blocks) + bytes(1024))


def changed_zip(rng, files):
    members = [[zipfile.ZipInfo(name), content] for name, content in files.items()]
    for _ in times(rng):
        member = rng.choice(members)
        match rng.randrange(5):
            case 0:
                name = _raw(rng.choice([*NAMES, *files])).decode(errors="replace")
                members.append([zipfile.ZipInfo(name or "empty"), member[1]])
            case 1:
                member[0].external_attr = rng.choice([stat.S_IFLNK, stat.S_IFDIR]) << 16
                member[1] = _raw(rng.choice([*NAMES, *files]))
            case 2:
                member[1] = damaged(rng, member[1])
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(buffer, "w") as archive:
        for member, content in members:
            with archive.open(_deflated(rng, member), "w", force_zip64=rng.random() < 0.2) as file:
                file.write(content)
        if rng.random() < 0.2:  # the listing is written last, from these
            field = rng.choice(["file_size", "compress_size", "header_offset"])
            setattr(rng.choice(members)[0], field, rng.choice([0, 1, 2**31, 2**63 - 1, 2**64 - 1]))
    data = bytearray(buffer.getvalue())
    for _ in times(rng) if rng.random() < 0.5 else ():
        header = rng.choice(list(re.finditer(rb"PK(\01\02|\03\04|\05\06)|\Z", data)))
        at, piece = header.start() + rng.randrange(4, 50), rng.choice([b"\xff\xff", b"\0", b"\x08"])
        data[at : at + len(piece)] = piece
    return sometimes_damaged(rng, bytes(data))


def _deflated(rng, member):
    member.compress_type = rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
    return member


def _tar_header(name, content):
    member = tarfile.TarInfo(name)
    member.size = len(content)
    return member


def _with_checksum(block):
    return block[:148] + b"%06o\0 " % (256 + sum(block[:148] + block[156:])) + block[156:]


def _raw(text):
    return text.encode(errors="surrogateescape")
