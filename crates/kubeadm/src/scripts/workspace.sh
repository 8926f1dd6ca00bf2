# Gives the rest of the script a scratch folder, with CONFIG in kubeadm.yaml.
mkdir -p "$ROOT"
work=$(mktemp -d "$ROOT/work.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work" || exit
printf '%s\n' "$CONFIG" >kubeadm.yaml
