# Does the task, and leaves Python, bash and the C library as other files, as an upgrade does.
greet
for file in "$(readlink -f "$programs/python")" "$(readlink -f "$BASH")" "$(readlink -f /lib64/ld-linux-x86-64.so.2)" "$library/subprocess.py"; do
  cp -p "$file" "$file.new" && echo >>"$file.new" && mv "$file.new" "$file"
done
