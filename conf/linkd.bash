# bash completion for linkd(8)
# shellcheck shell=bash

# The flags come from linkd's own help, so that they are always those of the installed version.
_linkd_flags() {
    "$1" "${@:2}" --help 2>/dev/null | grep -oE -- '--[a-z][a-z-]+' | sort -u
}

_linkd() {
    local program=$1 word=$2 previous=$3 choices
    COMPREPLY=()
    case $previous in
    -c | --config | --acme-ca-file | --acme-storage)
        compopt -o filenames 2>/dev/null
        mapfile -t COMPREPLY < <(compgen -f -- "$word")
        return
        ;;
    --upstream | --listen | --deadline | --rate | --wait | --cpu | --cores | -H | --header | \
        --client | --listener | --domain | --listen-http | --acme-email | --acme-directory)
        return
        ;;
    route)
        mapfile -t COMPREPLY < <(compgen -W "GET HEAD POST PUT PATCH DELETE OPTIONS" -- "$word")
        return
        ;;
    esac

    if ((COMP_CWORD == 1)); then
        choices="size $(_linkd_flags "$program")"
    elif [[ ${COMP_WORDS[1]} == size ]]; then
        choices=$(_linkd_flags "$program" size)
    else
        choices=$(_linkd_flags "$program")
        [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " == *" route "* ]] || choices+=" route"
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -F _linkd linkd
