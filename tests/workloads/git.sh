#!/bin/bash
# With fixed names and dates, equal hashes mean equal histories.
set -euo pipefail
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_SYSTEM=/dev/null
export GIT_{AUTHOR,COMMITTER}_NAME=test GIT_{AUTHOR,COMMITTER}_EMAIL=test@example.org
export GIT_{AUTHOR,COMMITTER}_DATE='2020-01-01T00:00:00Z'

git init -q -b main origin
cd origin
cp -r /usr/include/linux/netfilter* .
ln -s netfilter.h link
git add .
git commit -qm 'Add the headers'
git switch -qc side
git mv netfilter_ipv4 renamed
chmod +x netfilter.h
git commit -qam 'Rename a folder'
git switch -q main
for i in 1 2 3; do
  seq $((i * 20000)) >numbers
  git add numbers
  git commit -qm "Count, part $i"
done
git merge -q --no-edit side
cd ..

git clone -q origin linked
git clone -q --no-local origin packed
cd packed
echo change >>numbers
git status --short
git stash -q
git stash pop -q
git commit -qam 'Change the numbers'
git push -q origin HEAD:pushed
cd ..
for repository in origin linked packed; do
  git -C $repository gc -q --aggressive --prune=now
  git -C $repository fsck --strict --full
  git -C $repository log --all --topo-order --format='%H %s'
  git -C $repository status --short
  git -C $repository count-objects -v | grep -v size
done
