# An MCP server on stdio. It lists the tools in the file $1, and notes what it hears in $1.heard.
answer() { echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$1}"; }
say() { answer "{\"content\":[{\"type\":\"text\",\"text\":\"$1\"}],\"isError\":${2:-false}}"; }

echo 'Starting up...'
while read -r line; do
  echo "$line" >>"$1.heard"
  [[ $line =~ \"id\":([0-9]+) ]] || continue
  id=${BASH_REMATCH[1]}
  echo '{"level":"info","msg":"a log line on the wrong stream"}'
  case $line in
    *'"initialize"'*) answer '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"test","version":"1"}}' ;;
    *'"tools/list"'*) answer "{\"tools\":$(<"$1")}" ;;
    *'"name":"crash"'*) echo 'out of cheese' >&2 && exit 3 ;;
    *'"name":"hang"'*) ;;
    *'"name":"fail"'*) say 'no such city' true ;;
    *'"name":"env"'*) say "${GIVEN-unset} ${DEEPSEEK_API_KEY-unset}" ;;
    *'"name":"announce"'*) echo '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}' && say announced ;;
    *) [[ $line =~ \"name\":\"([^\"]*) ]] && say "${BASH_REMATCH[1]} ran" ;;
  esac
done
