#!/usr/bin/env bash
# Plays the other parties, on phantoms and on this machine, for someone who practises one part in a study.
# docs/join-a-study.md and docs/coordinate-a-study.md say when to run each step, and in which folder.
set -euo pipefail
poc="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"
kits=kits/fedlv/prod_00 admin=coordinator@fedlv.example
export OMP_NUM_THREADS=1 # the parties share this machine's cores
mkdir -p stand-in
cd stand-in

request() { # NAME, and what its certificate says
  printf 'name: fedlv\nparticipants:\n  - {name: %s, %s}\n' "$1" "$2" > party.yaml
  nvflare cert request -p party.yaml > /dev/null
}

sign() { # NAME, and the folder that holds its request
  nvflare cert approve "$2/$1.request.zip" -c ca --profile "$poc/profile.yaml" \
    --out "../signed/$1.signed.zip" > /dev/null
}

package() { # NAME
  nvflare package "../signed/$1.signed.zip" --request-dir "$1" --fingerprint "$(cat ../fingerprint.txt)" \
    -w kits > /dev/null
}

start() { # NAME, and a hospital's --data
  fedlv kit "$kits/$1" --state "state/$1" "${@:2}" > "$1.log"
  "$kits/$1/startup/start.sh" >> "$1.log" 2>&1
}

join() { # NAME, and its phantom site
  package "$1"
  start "$1" --data "phantoms/$2"
  fedlv approve "$kits/$1" ../pilot --yes > /dev/null
  echo "$1 has approved the study. $(grep -o 'The key of [^.]*' "$1.log")."
}

case "${1:-}" in
  invite) # the coordinator answers hospital-a's request, and hospital-b joins
    fedlv phantoms phantoms --sites 2 > /dev/null
    nvflare cert init --profile "$poc/profile.yaml" -o ca | grep -o 'SHA256:\S*' > ../fingerprint.txt
    request localhost "type: server, org: consortium"
    request "$admin" "type: admin, org: consortium, role: lead"
    request hospital-b "type: client, org: hospital_b"
    sign hospital-a ../hospital-a
    for party in localhost "$admin" hospital-b; do sign "$party" "$party"; done
    package localhost
    package "$admin"
    start localhost
    fedlv build personalized --no-code --certificates ../signed --out ../pilot \
      --set study=pilot --set sites=hospital-a,hospital-b --set rounds=20 > /dev/null
    echo "The coordinator has sent signed/hospital-a.signed.zip, fingerprint.txt and the job pilot."
    join hospital-b site-2
    ;;
  submit) # the coordinator runs the study
    fedlv submit "$kits/$admin" ../pilot --out results
    ;;
  request) # two hospitals ask the coordinator for their certificates
    fedlv phantoms phantoms --sites 2 > /dev/null
    for letter in a b; do
      request "hospital-$letter" "type: client, org: hospital_$letter"
      cp "hospital-$letter/hospital-$letter.request.zip" ..
      echo "hospital-$letter has sent hospital-$letter.request.zip."
    done
    ;;
  join) # they start their kits, and approve the job
    join hospital-a site-1
    join hospital-b site-2
    ;;
  stop)
    for kit in "$kits"/*; do
      if [ -f "$kit/daemon_pid.fl" ]; then echo y | "$kit/startup/stop_fl.sh" > /dev/null; fi
    done
    echo "The other parties will have stopped in a few seconds."
    ;;
  *)
    echo "Usage: poc/stand-in.sh invite|submit|request|join|stop" >&2
    exit 2
    ;;
esac
