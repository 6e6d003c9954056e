# Keeps the hook and the stand-ins in place in each bash of a job. command.py sets the _envdoctor_* values above this.
# A DEBUG trap runs before each command. It must not fail under `set -eu`, nor use =~, which overwrites BASH_REMATCH.

_envdoctor_restore_variables() {
    case ${PATH-} in "$_envdoctor_bin":*) ;; *) export PATH="$_envdoctor_bin:${PATH:-/bin:/usr/bin}" ;; esac
    case ${PYTHONPATH-} in
        "$_envdoctor_startup" | "$_envdoctor_startup":*) ;;
        *) export PYTHONPATH="$_envdoctor_startup${PYTHONPATH:+:$PYTHONPATH}" ;;
    esac
    export BASH_ENV="$_envdoctor_bash_env"
}

# Sets $program to the program of the command in $rest, and leaves its arguments in $rest.
_envdoctor_split_command() {
    local word= quotes
    while [[ $rest ]]; do
        word+=${rest%% *}
        case $rest in *' '*) rest=${rest#* } ;; *) rest= ;; esac
        quotes=${word//[^\"\']/}
        if ((${#quotes} % 2)) || [[ $word == *'$('* && $word != *'$('*')'* ]]; then
            word+=' '
        elif [[ $word == [A-Za-z_]*=* ]]; then
            word=
        else
            break
        fi
    done
    # Only plain variables are expanded, since anything else could have an effect, or fail.
    case ${word//\[@\]/} in *[!A-Za-z0-9_./~+\$\{\}\"-]*) return 0 ;; esac
    case $word in *'${'*'}'* | [!\$\"]* | *'$'[A-Za-z_0-9]* | \"*\") ;; *) return 0 ;; esac
    local - words
    set +u
    eval "words=($word)" && program=${words[0]-} rest="${words[*]:1} $rest"
}

# Has the router start a command that would lose the hook or get past a stand-in. A function outranks a program, even
# one that is named by its path, and lasts here until the next command.
_envdoctor_route() {
    local rest=$BASH_COMMAND program=
    ((${#rest} < 20000)) || return 0
    _envdoctor_split_command "$@"
    [[ $program && $program != "$_envdoctor_router" ]] || return 0
    case " $_envdoctor_stand_ins " in *" ${program##*/} "*) ;; *)
        case "$program $rest" in
            ./* | env\ * | sh\ * | bash\ * | dash\ * | */env\ * | */*sh\ * | *.sh\ * | *.ipynb*) ;;
            *python*\ -[IES]* | *python*\ -[a-z][IES]* | *python*\ -m\ envdoctor*) ;;
            exec\ * | nohup\ * | setsid\ * | timeout\ * | stdbuf\ * | nice\ * | numactl\ * | taskset\ *) ;;
            *) [[ $BASH_COMMAND == *PATH=* ]] || return 0 ;;
        esac ;;
    esac
    if [[ $program == exec && ${rest# } == [A-Za-z./\"\$]* ]]; then
        exec() { builtin exec "$_envdoctor_router" "$@"; }
    elif declare -F -- "$program" >/dev/null || [[ :$_envdoctor_builtins: == *:"$program":* || $program == *[\ =]* ]]; then
        return 0
    else
        eval "function $program { \"\$_envdoctor_router\" \"\$FUNCNAME\" \"\$@\"; }"
    fi
    _envdoctor_routed=$program
}

_envdoctor_before_command() {
    [[ ${_envdoctor_routed-} ]] && unset -f -- "$_envdoctor_routed"
    _envdoctor_routed=
    _envdoctor_restore_variables
    [[ -o posix ]] || _envdoctor_route "$@"
    return 0
}

_envdoctor_builtins=.:alias:builtin:case:cd:command:declare:echo:eval:exec:exit:export:for:local:printf:read:readonly
_envdoctor_builtins+=:return:select:set:source:test:trap:type:typeset:unset:wait

if [[ -r $_envdoctor_users_bash_env ]]; then . "$_envdoctor_users_bash_env"; fi
set -T  # functions and subshells inherit the trap
trap '{ _envdoctor_last=$_; _envdoctor_before_command "$@" || :; : "$_envdoctor_last"; } 2>/dev/null' DEBUG
