# A Debian machine with Bulkhead installed, for macOS. From the top of a checkout under your home:
#   limactl start --name bulkhead --timeout 60m --set ".param.checkout = \"$PWD\"" packaging/lima.yaml
#   limactl shell bulkhead bulkhead doctor
minimumLimaVersion: 1.0.0

images:
  - arch: aarch64
    location: https://cloud.debian.org/images/cloud/bookworm/latest/debian-12-generic-arm64.qcow2
  - arch: x86_64
    location: https://cloud.debian.org/images/cloud/bookworm/latest/debian-12-generic-amd64.qcow2

cpus: 4
memory: 8GiB
containerd: {system: false, user: false}

# Read-only, for topologies and attachments. Results go to /tmp/lima, which both sides have.
mounts:
  - location: "~"
  - location: /tmp/lima
    writable: true

param:
  checkout: ""

provision:
  - mode: user
    script: |
      #!/bin/bash
      set -euo pipefail
      if command -v bulkhead; then exit; fi
      sudo apt-get update
      sudo apt-get install --yes git
      rm -rf ~/bulkhead-source
      git clone "file://{{.Param.checkout}}" ~/bulkhead-source
      ~/bulkhead-source/scripts/package deb
      sudo apt-get install --yes ~/bulkhead-source/build/dist/bulkhead_*.deb
      sudo loginctl enable-linger "$(id -un)"
