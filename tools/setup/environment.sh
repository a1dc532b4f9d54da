# Sourced by the tools: `prepare LIST...` makes .venv, with this tree's Weebill and the lists in tools/setup/requirements.
# What is already there is kept, so a second call takes a moment and needs no network. $PYTHON chooses the interpreter.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
venv=$root/.venv
python=$venv/bin/python
export PIP_DISABLE_PIP_VERSION_CHECK=1
export CYTHON="'$python' -P '$root/tools/setup/cython_once.py'"
unset PYTHONDONTWRITEBYTECODE # The large packages are installed without bytecode, and compile only what is imported.

say() { echo "$*" >&2; }
pip() { "$python" -m pip --quiet "$@" >&2; }

make_venv() {
    [ -e "$venv/bin/pip" ] && "$python" -c '' 2>/dev/null && return
    local base=${PYTHON:-python3} shared=
    if ! "$base" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        say "Weebill needs Python 3.11 or later: set PYTHON to one."
        return 1
    fi
    # 32-bit boards get few wheels from pip, so there the system's NumPy and Pillow may serve.
    "$base" -c 'import sys; sys.exit(sys.maxsize > 2**32)' && shared=--system-site-packages
    say "Making $venv"
    rm -rf "$root/build/venv"
    "$base" -m venv --clear $shared "$venv" >&2
}

# Installs what has a wheel here. The tests that need the rest skip, except in CI.
install_optional() {
    local list=$1 options=(install --no-compile --prefer-binary --only-binary=:all: --no-binary=antlr4-python3-runtime)
    pip "${options[@]}" -r "$list" && return
    [ -z "${CI:-}" ] || return 1
    for package in $(grep -v '^#' "$list"); do
        pip "${options[@]}" "$package" 2>/dev/null ||
            say "Going on without $package, which cannot be installed here. To try again, delete $venv/*.installed."
    done
}

install_list() {
    local list=$root/tools/setup/requirements/$1.txt
    cmp -s "$list" "$venv/$1.installed" && return
    say "Installing tools/setup/requirements/$1.txt"
    case $1 in
        onnx | peers | references) install_optional "$list" ;;
        apps)
            install_optional "$list"
            pip install --no-deps --no-compile --ignore-requires-python -r "${list%/*}/bare_apps.txt" || [ -z "${CI:-}" ]
            ;;
        *) pip install --prefer-binary -r "$list" ;;
    esac
    cp "$list" "$venv/$1.installed"
}

is_built() {
    [ -e "$venv/weebill.installed" ] || return 1
    [ -z "$(cd "$root" && find runtime pyx meson.* pyproject.toml -name __pycache__ -prune -o \
        -newer "$venv/weebill.installed" -print)" ]
}

prepare() {
    make_venv
    export PATH=$venv/bin:$PATH
    install_list build
    # Downloads and the compiler run side by side.
    (for list in "$@"; do install_list "$list"; done) &
    local installing=$! built=0
    if is_built; then
        wait $installing
        return
    fi
    say "Building Weebill. The first time, that takes a few minutes."
    touch "$venv/weebill.building"
    rm -rf "$root/build/wheel"
    pip wheel --no-deps --no-build-isolation --config-settings=build-dir=build/venv -w "$root/build/wheel" "$root" ||
        built=$?
    wait $installing
    [ $built = 0 ] || return $built
    pip install --no-deps --force-reinstall "$root"/build/wheel/weebill-*.whl
    mv "$venv/weebill.building" "$venv/weebill.installed"
}

# Runs tools/NAME.py from the caller's folder, so that relative paths mean what the caller meant.
run_tool() { PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} exec "$python" -P -m "tools.$1" "${@:2}"; }
