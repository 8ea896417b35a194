# Commits, a hook, a merge, packing with threads, and a clone through pipes.
export GIT_{AUTHOR,COMMITTER}_{NAME=Test,EMAIL=test@localhost,DATE='2020-01-01T00:00:00Z'}
git init --quiet --initial-branch main origin
cd origin
printf '#!/bin/sh\necho hook\n' >.git/hooks/post-commit
chmod +x .git/hooks/post-commit
for number in {1..12}; do
  seq "$number" 3 900000 >"file$number"
  git add .
  git commit --message "Add file $number"
done
git switch --create side HEAD~3
sed -i 's/^77/x/' file1
git commit --all --message Change
git merge --no-edit main
git -c pack.threads=4 gc --quiet
git grep --threads 4 --count 777
git clone --quiet --no-local . ../copy
cd ../copy
git fsck --strict
git log --graph --stat
git log --patch | head -1 || echo "closed pipe: $?"
git switch missing || echo "no branch: $?"
