"""Compares flagger's MIME parser with the standard library's on every mail in the corpora.

    python benchmarks/mime_agreement.py CORPORA

Lists the mails whose text parts differ in type or words. Exits 1 if they are over 0.5 %.
"""

import email
import sys
import tarfile
from pathlib import Path

from flagger.decode.charsets import decode_labelled
from flagger.decode.mail import mail_start
from flagger.decode.mime import parse_mail


def leaves(part):
    if not part.is_multipart():
        yield part
    elif part.get_content_type() != "message/delivery-status":  # fields, and not parts
        for child in part.get_payload():
            yield from leaves(child)


def letters(parts):
    """Blanks and equals signs are left out: decoders differ on them in broken mail."""
    texts = [(kind, "".join(text.split()).replace("=", "")) for kind, text in parts]
    return [(kind, text) for kind, text in texts if text and kind in ("text/plain", "text/html")]


def theirs(raw):
    for part in leaves(email.message_from_bytes(raw)):
        if part.get_content_maintype() == "text":
            content, charset = part.get_payload(decode=True), part.get_content_charset("")
            yield part.get_content_type(), decode_labelled(content, charset)


def main():
    mails = different = 0
    for path in sorted(Path(sys.argv[1]).rglob("*.tar.xz")):
        with tarfile.open(path) as archive:
            for member in archive:
                if not member.name.endswith(".eml"):
                    continue
                raw = archive.extractfile(member).read()
                raw = raw[mail_start(raw) or 0 :]
                ours = ((part.content_type, part.text) for part in parse_mail(raw).parts)
                mails += 1
                if letters(ours) != letters(theirs(raw)):
                    different += 1
                    print(path.parent.name, path.name, member.name)
    print(f"{different} of {mails:,} mails differ")
    sys.exit(different > 0.005 * mails)


if __name__ == "__main__":
    main()
