"""What each signal is worth to the starter, in log odds of spam.

Most sources hold one class, so fitted weights would learn the sources. These are reasoned, and the
words are fitted around them. Any sender can forge what reassures, so none of that is worth much.
"""

_HOSTS = {
    # As the sender, as any link of a mail, and as a link in a short text
    "address": (2.0, 1.5, 2.0),
    "chat": (0.0, 0.5, 1.2),
    "shortener": (0.0, 0.7, 0.6),
    "official": (-1.0, -0.3, -2.0),
    "known": (-1.5, -0.2, -1.0),
    "unknown": (0.0, 0.0, 0.6),
    "free-hosting": (2.0, 1.3, 1.3),
    "risky-ending": (1.7, 1.0, 1.7),
    "rare-ending": (0.7, 0.3, 0.5),
    "look-alike": (0.8, 0.3, 1.3),
    "international": (0.7, 0.5, 0.7),
    "random": (0.8, 0.3, 0.6),
    "lure-word": (0.5, 0.2, 0.8),
    "compound": (0.4, 0.1, 0.5),
}
PRIORS = {
    **{
        prefix + trait: weight
        for trait, weights in _HOSTS.items()
        for prefix, weight in zip(("sender-", "mail-link-", "link-"), weights, strict=True)
    },
    "link-not-the-brands": 1.2,
    "link-named": -1.2,
    "mail": -0.6,
    "no-sender": 0.6,
    "free-mail": 0.4,
    "free-mail-as-organisation": 1.2,
    "random-address": 0.7,
    "name-in-domain": -1.3,
    "name-not-in-address": 0.6,
    "name-is-other-address": 1.0,
    "name-decorated": 1.2,
    "brand-in-name": 2.8,
    "brand-in-subject": 0.5,
    "domain-in-text": -0.6,
    "auth-failed": 0.9,
    "auth-passed": -0.3,
    "auth-missing": 0.6,
    "signed-by-sender": -0.2,
    "reply-elsewhere": 0.3,
    "reply-to-free-mail": 1.2,
    "reply": -0.7,
    "false-reply": 0.5,
    "discussion-list": -0.6,
    "one-click-unsubscribe": -0.3,
    "no-recipient": 0.8,
    "recipient-in-subject": 1.2,
    "links-to-sender": -0.4,
    "links-elsewhere": 0.3,
    "many-links": -1.2,
    "one-target": 0.7,
    "link-misleads": 1.0,
    "parcel-from-stranger": 1.2,
    "account-from-stranger": 1.0,
    "prize-from-stranger": 1.2,
    "little-text": 0.4,
    "attachment-lure": 1.0,
    "attachment-risky": 1.3,
}
