"""What a host's name tells about it, with no network."""

import re
from functools import cache, lru_cache
from typing import Any, NamedTuple

lazy from publicsuffixlist import PublicSuffixList

from flagger.decode.signals import brands


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_NATIONAL = _set(
    """ae ar at au be br ca ch cl cn com cz de dk es eu fi fr gr hk hu id ie il in it jp ke kr mx my
    ng nl no nz ph pl pt ro sa se sg th tr tw uk vn za"""
)
_USUAL = _NATIONAL | _set("ai app bank co dev edu fm gov int io mil net org tv us")
# Cheap or free to register, and high in the lists of abused endings that Spamhaus publishes.
_RISKY = _set(
    """autos beauty bid boats bond buzz cam cc cf cfd click club cyou fit fun ga gq hair homes icu
    info ink lat life link live loan lol ml mom monster online pics pro pw quest rest ru sbs shop
    site skin space store su tk top vip website win work world ws xin xyz"""
)
_OFFICIAL = re.compile(r"(?:gov|edu|mil|bank|(?:gov|go|gouv|gob|gc|edu|ac|nhs|bank|nic)\.\w\w)$")
_SHORTENERS = _set(
    """abit.ly bit.do bit.ly bitly.com bitly.ws buly.kr c11.kr clck.ru cutt.ly goo.gl goo.su han.gl
    is.gd j.mp lrl.kr me2.do me2.kr ow.ly qrco.de rb.gy rebrand.ly s.id short.gy shorturl.at t.ly
    t2m.io tiny.cc tiny.one tinyurl.com u.to url.kr v.gd vo.la"""
)
_CHATS = _set(
    "chat.whatsapp.com api.whatsapp.com wa.me wa.link t.me telegram.me open.kakao.com line.me"
)
# Those that the public suffix list lacks. Anyone can put a page or a file there.
_FREE_HOSTING = _set(
    """000webhostapp.com amazonaws.com dweb.link forms.gle glitch.me godaddysites.com googleapis.com
    ipfs.io jimdosite.com linktr.ee mystrikingly.com onmicrosoft.com script.google.com
    sites.google.com telegra.ph weebly.com weeblysite.com windows.net"""
)
_FREE_MAIL = _set(
    """126 163 aol att bellsouth btinternet comcast daum fastmail free gmail gmx googlemail hanmail
    hotmail icloud kakao libero live mac mail me msn nate naver orange outlook proton protonmail qq
    rediffmail sbcglobal t-online tutanota verizon web yahoo yandex ymail zohomail"""
)
_EVERYDAY = _set(
    """archive.org arxiv.org bbc.co.uk bbc.com bsky.app cnn.com giphy.com gitlab.com imgur.com
    nytimes.com pinterest.com reddit.com reuters.com stackoverflow.com tenor.com theguardian.com
    threads.net twitch.tv vimeo.com wikipedia.org"""
)
# Honest bulk mail counts its clicks through these, so they say nothing of where a link leads.
_CLICK_COUNTERS = _set(
    """actionnetwork.org awstrack.me braze.com cmail19.com cmail20.com constantcontact.com
    convertkit-mail.com createsend.com customeriomail.com exacttarget.com exct.net govdelivery.com
    hubspotlinks.com klaviyo.com klclick.com klclick1.com list-manage.com mailchi.mp mailgun.org
    mandrillapp.com mjt.lu mlsend.com ngpvan.com pstmrk.it rs6.net sendgrid.net sparkpostmail.com
    stibee.com substack.com"""
)
_LURE = re.compile(
    "secur|verif|log-?[io]n|sign-?in|account|support|update|confirm|refund|deliver|parcel|package"
    "|track|claim|reward|prize|bonus|unlock|restor|recover|billing|alert|toll|gov|wallet"
)
_NUMERIC = re.compile(r"(?:0x[\da-f]++|[\d.])++|\[.*")
_ONE_SOUND = re.compile(r"ght|[cgpstw]h|ck|ng|s[pt]|(.)\1")
_UNSPEAKABLE = re.compile(r"[^aeiouy\W\d_]{5}|[a-z]\d+[a-z]+\d|\d[a-z]+\d+[a-z]|q[^uai\W]|[jvx]{2}")


class Host(NamedTuple):
    """Says whose a host is, and what is suspect or reassuring in its name."""

    domain: str
    """The part of the name that somebody registered, such as `example.co.uk`."""
    traits: tuple[str, ...]
    """Each trait is a signal's name without the `link-` or `sender-` before it."""
    brand: str = ""

    @property
    def name(self) -> str:
        """Return the domain without its ending."""
        return self.domain.partition(".")[0]

    @property
    def is_trusted(self) -> bool:
        """Tell whether the host is a well-known or an official one."""
        return self.traits in (("known",), ("official",))

    @property
    def is_free_mail(self) -> bool:
        """Tell whether anyone can have an address at this domain."""
        return self.name in _FREE_MAIL

    @property
    def counts_clicks(self) -> bool:
        """Tell whether this is a bulk mail service's redirector."""
        return self.domain in _CLICK_COUNTERS


@cache
def _suffixes() -> tuple[Any, Any]:
    """The whole public suffix list, and the part without hosting companies."""

    # Hosts are in ASCII, and spelling out each international ending would take most of the load.
    return tuple(
        PublicSuffixList(accept_encoded_idn=False, only_icann=only) for only in (False, True)
    )


def has_familiar_ending(host: str) -> bool:
    """Tell whether a word with a dot is a link even without `http://` or a path."""
    ending = host.rpartition(".")[2]
    return ending in _RISKY or ending in _USUAL or host in _SHORTENERS


def looks_random(word: str) -> bool:
    """Tell whether a lower-case word could not be pronounced."""
    return len(word) > 5 and bool(
        _UNSPEAKABLE.search(word) and _UNSPEAKABLE.search(_ONE_SOUND.sub("t", word))
    )


@lru_cache(1 << 14)
def describe_host(host: str) -> Host:
    """Describe a host, given in lower case."""
    if _NUMERIC.fullmatch(host):
        return Host(host, ("address",))
    with_hosting, registries = _suffixes()
    domain = registries.privatesuffix(host) or host
    ending = host.rpartition(".")[2]
    if host in _CHATS:
        return Host(host, ("chat",))
    if domain in _SHORTENERS:
        return Host(domain, ("shortener",))
    if _OFFICIAL.match(domain.partition(".")[2]) or _OFFICIAL.match(domain):
        return Host(domain, ("official",), brands.owner_of(domain, False))
    rented = with_hosting.privatesuffix(host) or domain
    traits = []
    if rented != domain or domain in _FREE_HOSTING or host in _FREE_HOSTING:
        domain = host if rented == domain else rented
        traits.append("free-hosting")
    elif (brand := brands.owner_of(domain, ending in _NATIONAL)) or domain in _EVERYDAY:
        return Host(domain, ("known",), brand)
    elif domain in _CLICK_COUNTERS or (ending in _NATIONAL and Host(domain, ()).is_free_mail):
        return Host(domain, ())
    elif ending not in _USUAL:
        traits.append("risky-ending" if ending in _RISKY else "rare-ending")
    name = domain.partition(".")[0]
    if imitated := brands.claimed_by(host.removesuffix(domain) + name):
        traits.append(f"look-alike={imitated}")
    elif "xn--" in name or not name.isascii():
        traits.append("international")
    if looks_random(name):
        traits.append("random")
    if _LURE.search(name):
        traits.append("lure-word")
    if "-" in name.removeprefix("xn--") or any(map(str.isdigit, name)):
        traits.append("compound")
    return Host(domain, tuple(traits))
