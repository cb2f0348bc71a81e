fetch() {
    exec 3<>/dev/tcp/127.0.0.1/14101
    printf 'GET /%s HTTP/1.0\r\nHost: 127.0.0.1:14101\r\n\r\n' "$1" >&3
    head -n 1 <&3; cat <&3 >/dev/null
}
fetch pypi/simple/library/; fetch pypi/files/library/library-1.1-py3-none-any.whl | grep -q 200 && grep -q 200 status
