project(
  'weebill',
  'c',
  'cython',
  license: 'MIT',
  meson_version: '>=1.10',
  default_options: {
    'buildtype': 'release',
    'c_std': 'gnu11',
    # A free-threaded Python has no stable ABI, and meson-python refuses to build for it unless this is off.
    'python.allow_limited_api': run_command(
      find_program('python', 'python3'),
      ['-c', 'import sysconfig; print(sysconfig.get_config_var("Py_GIL_DISABLED"))'],
      check: true,
    ).stdout().strip() != '1',
  },
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')

# Every fused multiply-add is written out. One that the compiler made up would change quantized values.
add_project_arguments('-ffp-contract=off', '-fno-math-errno', language: 'c')

if host_machine.system() == 'windows'
  assert(cc.get_argument_syntax() == 'gcc', 'On Windows, Weebill needs the GCC of MinGW-w64: see docs/platforms.md.')
  # GCC does not align the stack there for the AVX registers that it spills.
  add_project_arguments(cc.get_supported_arguments('-Wa,-muse-unaligned-vector-move'), language: 'c')
endif

keeps_symbols = get_option('symbols') or get_option('debug') or get_option('b_sanitize') not in ['none', '']
if host_machine.system() == 'linux' and not keeps_symbols
  # Only debuggers and profilers read the unwind tables, which take a twentieth of the library.
  add_project_arguments('-fno-asynchronous-unwind-tables', '-fno-unwind-tables', language: 'c')
endif

subdir('pyx')

custom_target(
  output: '_index.py',
  command: [py, files('tools/setup/index_operators.py'), meson.project_source_root() / 'runtime/ops', '@OUTPUT@'],
  build_always_stale: true,
  install: true,
  install_dir: py.get_install_dir() / 'weebill/ops',
  install_tag: 'python-runtime',
)

custom_target(
  output: '_source.py',
  command: [py, files('tools/setup/digest_source.py'), meson.project_source_root(), '@OUTPUT@'],
  build_always_stale: true,
  install: true,
  install_dir: py.get_install_dir() / 'weebill',
  install_tag: 'python-runtime',
)

list_folders = 'import glob, sys; print(*glob.glob("**/", root_dir=sys.argv[1], recursive=True))'
caches = ['__pycache__']
foreach folder : run_command(py, '-c', list_folders, meson.project_source_root() / 'runtime', check: true).stdout().split()
  caches += folder / '__pycache__'
endforeach
install_subdir(
  'runtime',
  install_dir: py.get_install_dir() / 'weebill',
  strip_directory: true,
  exclude_directories: caches,
  install_tag: 'python-runtime',
)
