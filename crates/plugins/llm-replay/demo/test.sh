#!/bin/sh
failed=0
expect() {
  got=$(sh leap.sh "$1")
  if [ "$got" = "$2" ]; then
    echo "ok    $1"
  else
    echo "FAIL  $1: expected $2, got $got"
    failed=1
  fi
}
expect 2023 no
expect 2024 yes
expect 1900 no
expect 2000 yes
exit $failed
