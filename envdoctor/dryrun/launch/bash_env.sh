# Keeps the hook and the stand-ins in place in each bash of a job. command.py sets the _envdoctor_* values above this.
# A DEBUG trap runs before each command. It must not fail under `set -eu`, nor use =~, which overwrites BASH_REMATCH.
# Local names are odd so that they hide none of the job's variables, which are expanded here.

_envdoctor_restore_variables() {
    case ${PATH-} in "$_envdoctor_bin":*) ;; *) export PATH="$_envdoctor_bin:${PATH:-/bin:/usr/bin}" ;; esac
    case ${PYTHONPATH-} in
        "$_envdoctor_startup" | "$_envdoctor_startup":*) ;;
        *) export PYTHONPATH="$_envdoctor_startup${PYTHONPATH:+:$PYTHONPATH}" ;;
    esac
    export BASH_ENV="$_envdoctor_bash_env"
}

# Sets $_program_ to the program of the command in $_rest_, and leaves its arguments in $_rest_.
_envdoctor_split_command() {
    local _word_= _quotes_
    while [[ $_rest_ ]]; do
        _word_+=${_rest_%% *}
        case $_rest_ in *' '*) _rest_=${_rest_#* } ;; *) _rest_= ;; esac
        _quotes_=${_word_//[^\"\']/}
        if ((${#_quotes_} % 2)) || [[ $_word_ == *'$('* && $_word_ != *'$('*')'* ]]; then
            _word_+=' '
        elif [[ $_word_ == [A-Za-z_]*=* ]]; then
            _word_=
        else
            break
        fi
    done
    # Only plain variables are expanded, since anything else could have an effect, or fail.
    [[ $_word_ == '"$@"' || ${_word_//\[@\]/} != *[!A-Za-z0-9_./~+\$\{\}\"-]* ]] || return 0
    local _words_ _options_=$-
    set +u
    eval "_words_=($_word_)" && _program_=${_words_[0]} _rest_="${_words_[*]:1} $_rest_"
    [[ $_options_ != *u* ]] || set -u
}

# Has the router start a command that would lose the hook or get past a stand-in. A function outranks a program, even
# one that is named by its path, and lasts here until the next command.
_envdoctor_route() {
    local _rest_=$BASH_COMMAND _program_=
    ((${#_rest_} < 20000)) || return 0
    _envdoctor_split_command "$@"
    [[ $_program_ && $_program_ != "$_envdoctor_router" ]] || return 0
    case " $_envdoctor_stand_ins " in *" ${_program_##*/} "*) ;; *)
        case "$_program_ $_rest_" in
            ./* | env\ * | sh\ * | bash\ * | dash\ * | */env\ * | */*sh\ * | *.sh\ * | *.ipynb*) ;;
            *python*\ -[IES]* | *python*\ -[a-z][IES]* | *python*\ -m\ envdoctor*) ;;
            exec\ * | nohup\ * | setsid\ * | timeout\ * | stdbuf\ * | nice\ * | numactl\ * | taskset\ *) ;;
            *) [[ $BASH_COMMAND == *PATH=* ]] || return 0 ;;
        esac ;;
    esac
    if [[ $_program_ == exec && ${_rest_# } == [A-Za-z./\"\$]* ]]; then
        exec() { builtin exec "$_envdoctor_router" "$@"; }
    elif [[ $_program_ == *[!A-Za-z0-9_./+@-]* || $(type -t -- "$_program_") == [abk]* ]]; then
        return 0  # an alias, a builtin or a keyword
    elif declare -F -- "$_program_" >/dev/null; then
        return 0
    else
        eval "function $_program_ { \"\$_envdoctor_router\" \"\$FUNCNAME\" \"\$@\"; }"
    fi
    _envdoctor_routed=$_program_
}

_envdoctor_before_command() {
    [[ ${_envdoctor_routed-} ]] && unset -f -- "$_envdoctor_routed"
    _envdoctor_routed=
    _envdoctor_restore_variables
    [[ -o posix ]] || _envdoctor_route "$@"
    return 0
}

if [[ -r $_envdoctor_users_bash_env ]]; then . "$_envdoctor_users_bash_env"; fi
set -T  # functions and subshells inherit the trap
trap '{ _envdoctor_last=$_; _envdoctor_before_command "$@" || :; : "$_envdoctor_last"; } 2>/dev/null' DEBUG
