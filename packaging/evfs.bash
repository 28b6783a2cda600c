# Completion for evfs. Commands and flags come from its own help, so they are never out of date.

_evfs() {
  local program=$1 word=$2 previous=$3 choices index
  COMPREPLY=()
  for ((index = 2; index < COMP_CWORD; index++)); do
    [[ ${COMP_WORDS[index]} == -- ]] || continue
    if declare -F _command_offset >/dev/null; then
      _command_offset $((index + 1))
    elif ((index + 1 == COMP_CWORD)); then
      mapfile -t COMPREPLY < <(compgen -c -- "$word")
    fi
    return
  done

  program=${program/#\~/$HOME}
  if [[ $word == -* ]]; then
    choices=$("$program" "${COMP_WORDS[@]:1:COMP_CWORD>1}" --help 2>/dev/null |
      sed -n 's/^  \(-[a-z],\)\?\(--[a-z-]*\).*/\2/p')
  elif ((COMP_CWORD == 1)); then
    choices=$("$program" --help | sed -n '/^Subcommands:/,/^$/s/^  \([a-z]\+\) .*/\1/p')
  elif [[ $previous == --driver ]]; then
    choices=$("$program" --drivers)
  elif [[ $previous == --log-level ]]; then
    choices="error warning info debug"
  else
    return
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _evfs evfs
