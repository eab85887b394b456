# Firebreak's configuration, which both services read. `sudo firebreak setup` fills it in.
# Every key is in /usr/share/doc/firebreak/configuration.md. Check a change with `firebreak lint --config FILE`.
#
# To set a key, take away the # before it and before the keys that it is under.
# Secrets go in files, never in here. Those under control/ are hidden from the worker.

# Where GitHub's deliveries arrive, and the pages are served.
listen: 127.0.0.1:8080

# Where GitHub reaches this host.
#public_url: https://ci.example.test

# Without this, a proxy in front must speak TLS.
#tls: {acme: {accept_terms: true, email: ops@example.test}}

# Only these are served, wherever the App is installed.
#repositories: ["acme/*"]

# Which pull requests from forks wait for a maintainer: first-time, forks or never.
approval: first-time

github:
  #app_id: 1
  #private_key_file: control/app.pem
  #webhook_secret_file: control/webhook-secret
  url: https://github.com

# The database, the records and the key that signs them. It belongs to the user firebreak.
state_dir: /var/lib/firebreak-control

# Where control waits for this host's worker.
workers:
  socket: /run/firebreak/control.sock

# Guest images, which `firebreak run` shares.
image_dir: /var/lib/firebreak/images

worker:
  # VMs and caches. It belongs to root.
  state_dir: /var/lib/firebreak
  # In a fleet: the file with the token from `firebreak workers add`.
  #token_file: worker-token
  # In a fleet, the URL of each control node.
  control: ["unix:///run/firebreak/control.sock"]

# The images that a job file may name, besides the default one.
#images:
#  allow: ["golang:*", "node:*", "python:*", "rust:*"]

# The most that a job file may allow. Without it no job has a network.
#egress:
#  ceiling: ["*.example.test"]

# What a job gets unless it asks, the most that it may ask for, and what all jobs on this host share.
#jobs:
#  defaults: {cpus: 2, memory: 2GiB, disk: 8GiB, timeout: 30m}
#  ceiling: {cpus: 8, memory: 16GiB, disk: 64GiB, timeout: 6h}
#  capacity: {cpus: 16, memory: 48GiB}

# VMs that are kept running for the next jobs.
#vm:
#  warm: 0

# Runners for GitHub Actions.
#actions:
#  pools: [{org: acme, labels: [firebreak], max: 4}]

# Sandboxes for coding agents.
#sandbox:
#  idle: 30m
#  commands: {deny: [git push]}

# How long records are kept.
#audit:
#  retention: {events: 400d, logs: 400d, artifacts: 400d}

# How long a stop waits for running jobs. The services' TimeoutStopSec must stay above it.
#drain: 30m

# What each service may keep of mirrors, or of images, caches and snapshots: a size, or a share of the disk.
limits:
  disk_budget: 30%
