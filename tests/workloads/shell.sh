#!/bin/bash
# Pipelines, redirections and descriptors that pass from process to process.
set -euo pipefail

seq 50000 >numbers
sort -rn <numbers | tee reversed | gzip >reversed.gz
zcat reversed.gz | cmp - reversed
paste <(sed -n 1,3p numbers) <(tail -n 3 reversed)

# Children share the offset with their parent, for writing and for reading.
{ echo first; (echo second); /bin/echo third; env -i /bin/echo fourth; echo fifth; } >shared
{ read -r line; echo "$line"; head -n 1; cat; } <shared
{ echo out; echo err >&2; echo named >>/dev/stdout; } >>both 2>&1
cat both

exec 3<>kept
rm kept
echo "still here" >&3
bash -c 'exec 255>high; echo high >&255'
cat /dev/fd/3 /proc/self/fd/3 high
exec 3>&-

for writer in 1 2 3 4; do (for i in {1..200}; do echo "$writer $i" >>appended; done) & done
wait
sort -u appended | wc -l
(set -C; ! { echo no >appended; } 2>/dev/null)
cat >here <<END
$(wc -c <numbers) bytes
END
cat here

mkdir -p one/two 'with space'
touch one/{a,b}.txt .hidden
ln -s one/two shortcut
shopt -s globstar dotglob
printf '%s\n' ./**
top=$PWD
(cd shortcut && echo "${PWD#"$top"}" && pwd -P | sed "s|$top||" && cd -P .. && ls)
(cd .. && ls -d "${top##*/}/one" >/dev/null)
[[ -d one && -L shortcut && -s numbers && ! -s one/a.txt && numbers -ef ./numbers ]]

printf '#!/bin/sh\necho "script $*"\n' >script
cp /bin/echo program
chmod +x script
./script with arguments
PATH=$PWD:$PATH program found in PATH
echo 'echo sourced' >library
# shellcheck source=/dev/null
. ./library
flock lock sh -c 'flock -n lock true || echo "the lock is held"'
flock -n lock echo "the lock is free"
