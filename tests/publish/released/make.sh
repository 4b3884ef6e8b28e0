#!/bin/sh
# Makes the archives of a release. Run it in this folder, with that release installed: ./make.sh 0.2.0
set -e
here=$PWD
cd "$(mktemp -d)"
nestwise copy edition
nestwise run "$here/tiny.ipynb" --out output --workers 1
for name in edition output; do
    tar --create --xz --sort=name --owner=0 --group=0 --numeric-owner --file "$here/$name-$1.tar.xz" "$name"
done
