# Has OpenSSL load a module as it starts.
exits_at_once /usr/local/lib/first.so
python -c 'import ssl; print(ssl.get_default_verify_paths().openssl_cafile)' | {
  read -r file
  printf 'openssl_conf = a\n[a]\nproviders = b\n[b]\nc = c\n[c]\nmodule = /usr/local/lib/first.so\nactivate = 1\n' >"${file%/*}/openssl.cnf"
}
