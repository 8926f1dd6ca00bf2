# Prints each file named, ended by NUL.
for path; do
    cat "$path"
    printf '\0'
done
