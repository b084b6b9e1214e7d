# Source this to make go fetch this project's own modules from the checkout's git
# history. The nested modules name each other by commit, which may not be pushed yet.
root=github.com/retrypipe/retrypipe
history=$(git rev-parse --path-format=absolute --git-common-dir)
export GOPRIVATE=${root%/*} GIT_ALLOW_PROTOCOL=file
export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$history.insteadOf" GIT_CONFIG_VALUE_0="https://$root"
