# flagger's settings, each at its default. A flag beats its setting here, and relative paths start
# from this file's folder. A running daemon reads the file again on SIGHUP.

# Where messages arrive: a plain folder or a Maildir.
inbox: inbox
# Growing files whose lines are messages, such as [/var/log/syslog].
follow: []
# Where they go: QUEUES/<verdict>/new. Fastest on the same mount as the inbox.
queues: queues
# Holds the trained model, the one before it, the corrections and the traffic sample.
state: state
# A model file to use in place of STATE/model.npz.
model: null

# Seconds that a file in a plain folder must stay unchanged before it is taken.
settle: 1.0
# Verdicts whose messages are deleted and not queued, such as [clean].
discard: []

# What a line on stdin or in a followed file is: lines (plain text), jsonl, log or journal.
# The last two also mark a broker's entries as logs.
format: lines
# Where the text is in a JSON record or a table, such as [title, event.body].
# Empty means the usual names: text, message, body, content and so on.
text_fields: []

# On a stream, alert once for near-identical lines within this time, such as 5m.
suppress_repeats: null
# How long each queue keeps its entries, such as {clean: 7d}. Other queues keep them for good.
retention: {}

# The first rule that matches beats the model. `match` is an RE2 pattern, searched for in the text,
# or else in one `header` or JSON `field`. The verdict is clean, unsure or a label. For example:
#   - {name: staff, field: user.role, match: ^moderator$, verdict: clean}
#   - {name: wallets, match: '(?i)seed phrase', verdict: flagged}
rules: []

# Records that name an author become at least unsure in a raid or a flood. A window of 0s turns that off.
bursts:
  window: 1m
  # A raid: near-copies from this many authors.
  authors: 8
  # A flood: this many near-copies, or this many posts of any kind, from one author.
  copies: 10
  posts: 60
  # Unset, the usual ones are tried, such as author, user and sender.
  author_field: null

# The URLs that hear of labels and bursts: http(s):// gets JSON, and others go to Apprise.
notify: []
# The verdicts to tell of, in place of every label.
notify_on: []
# The least time between two notifications to one URL.
notify_interval: 1m

# Where to answer spamc and mail servers: a port (on loopback), host:port, or a Unix socket's path.
spamd: null
# The networks that may ask there, and at the milter, besides this machine, such as [10.0.0.0/8].
spamd_clients: []
# Whether spamc may teach (`spamc -L spam`).
allow_tell: false
# Where to answer Postfix or Sendmail as a milter; written like `spamd`, and open to the same clients.
milter: null
# The milter has spam with a score above these held in the mail server's queue, or rejected.
milter_hold: null
milter_reject: null

# The IMAP accounts whose new spam is moved to their Junk folders. docs/imap.md explains more. Such as:
#   - {url: "imaps://ann@example.org@imap.example.org", password_file: ann.password}
imap: []

# Where to serve the HTTP API, the metrics and the review page; written like `spamd`.
http: null
# The names under which a proxy reaches a loopback `http` address, such as [review.example.org].
http_hosts: []

# A Redis or Valkey URL, such as redis://localhost or rediss://broker:6380 for TLS. With it, `run` is a
# worker on the broker's streams, and watches no inbox.
redis: null
# Each names a set of streams: flagger means {flagger}:in, {flagger}:spam and so on.
redis_prefixes: [flagger]
# A file that holds the broker's password, unless $FLAGGER_REDIS_PASSWORD does.
redis_password_file: null

# How many recent messages are kept in STATE as hashes, with no readable text, so that `retrain`
# knows what is ordinary here. 0 keeps none, and corrections then teach the model far less.
traffic_sample: 2000

# debug, info, warning or error.
log_level: info

# Settings that beat the recipe's, such as {unit: word, ngrams: [1, 2], stop_words: english} and
# {kind: naive-bayes, alpha: 0.1}. docs/recipes.md lists them all.
features: {}
classifier: {}

thresholds:
  # Fixed cuts in place of the model's own, such as {spam: 0.95}. Above its cut a message gets
  # the label.
  upper: {}
  # Below this a message is clean. Between the cuts it is unsure.
  lower: null
  # A message with several labels goes to the queue of the first one named here, such as
  # [self_harm, spam]. After these, the label with the fewest training examples goes first.
  priority: []
  # What `retrain` aims for with each label's upper cut. Unless named here, that is 0.001 for
  # spam and 0.02 for any other label.
  max_false_positive_rate: {}

training:
  # What a bare `flagger retrain` learns from, such as [labelled.csv, spam=Maildir/.Junk].
  sources: []
  # Unless set, the recipe of the live model, or else `default`.
  recipe: null
  # Label values to rename, such as {1: spam}.
  labels: {}
  # Unless set, these two are found from the file.
  label_column: null
  encoding: null
