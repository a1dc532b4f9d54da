# Cython modules, one a kernel family. The stream is built apart, because it carries the microkernels.
modules = [
  'concat/concat',
  'concat/copy',
  'concat/gather',
  'conv/chain',
  'conv/pixelwise',
  'conv/window',
  'conv/winograd',
  'deconv/deconv',
  'integer/integer',
  'interop/launch',
  'interop/meter',
  'interop/protobuf',
  'math/elementwise',
  'math/rotary_kv_cache',
  'math/reduce',
  'math/resample',
  'matmul/matmul',
  'planning/planning',
  'quantize/formats',
  'quantize/linear',
  'search/search',
]

# Declarations that modules share.
declarations = [
  'conv/chain',
  'conv/window',
  'deconv/phases',
  'interop/meter',
  'interop/ndarray',
  'quantize/linear',
  'simd/binary',
  'simd/int8_pixels',
  'simd/gemm',
  'simd/pixels',
  'simd/reductions',
  'simd/transpose',
  'simd/typed',
  'simd/unary',
  'stream/nest',
  'stream/place',
  'stream/stream',
  'stream/views',
]

# Families of microkernels: simd/NAME.c is compiled once for each instruction set of its kind.
families = {
  'float': [
    'attention',
    'binary',
    'cells',
    'channels',
    'pixels',
    'resample',
    'winograd',
    'winograd_1d',
    'winograd_phase',
    'concat',
    'convert',
    'fourier',
    'reduce',
    'rowwise',
    'rowwise_matmul',
    'search',
    'stochastic',
    'transpose',
    'unary',
  ],
  'integer': [
    'int8_pixels',
    'linear',
  ],
}

subdir('simd')

# Cython finds a .pxd only in a folder that is named after its package.
foreach path : declarations
  configure_file(input: path + '.pxd', output: '@PLAINNAME@', copy: true, build_subdir: 'weebill/_kernels')
endforeach

checks = get_option('bounds_checks') ? 'True' : 'False'
cython_args = [
  '-3',
  '-I' + meson.current_build_dir(),
  '--shared=weebill._kernels._shared',
  '-Xboundscheck=@0@,wraparound=False,initializedcheck=False,cdivision=True'.format(checks),
  '-Xbinding=False,auto_pickle=False',
]
# The loops that matter are in the microkernels; the rest is built for size and a quick compile.
glue = get_option('glue_optimization')
if glue == 'auto' and get_option('optimization') == '3'
  glue = '2'
endif
c_args = glue == 'auto' ? [] : ['-O' + glue]
c_args += cc.get_supported_arguments('-fno-align-jumps', '-fno-align-functions')
c_args += ['-DCYTHON_CLINE_IN_TRACEBACK=0', '-DCYTHON_COMPRESS_STRINGS=0', '-Wno-unused-function', '-Wno-unused-const-variable']
if '@0@'.format(py.get_variable('Py_GIL_DISABLED', 0)) == '1'
  # Importing the modules leaves the GIL off. docs/architecture.md lists what threads share, and what guards it.
  c_args += '-DCYTHON_FREETHREADING_COMPATIBLE=1'
endif
link_args = keeps_symbols ? [] : cc.get_supported_link_arguments('-s')
# The dynamic linker's tables become read-only once it has filled them (full RELRO).
link_args += cc.get_supported_link_arguments('-Wl,-z,relro,-z,now')
if host_machine.cpu_family() in ['aarch64', 'arm']
  # ARM kernels have pages of up to 64 kB, and refuse a library whose segments are aligned to less.
  link_args += cc.get_supported_link_arguments('-Wl,-z,max-page-size=65536')
endif
if host_machine.system() == 'windows'
  # Python would not find GCC's own libraries, OpenMP's among them.
  link_args += '-static'
endif

# Every module is linked into the stream's library, where runtime/_kernels/__init__.py finds it.
includes = include_directories('stream', 'simd', 'simd/isa')
linked = {
  'c_args': c_args + (get_option('python.allow_limited_api') ? ['-DPy_LIMITED_API=0x030b0000'] : []),
  'dependencies': py.dependency().partial_dependency(compile_args: true, includes: true),
  'include_directories': includes,
  'gnu_symbol_visibility': 'hidden',
}

# Cython's memoryview support, once for all modules. No kernel's loop calls it.
shared = custom_target(
  output: '_shared.c',
  command: [meson.get_compiler('cython').cmd_array(), '-3', '--generate-shared=@OUTPUT@'],
)
libraries = [static_library('_shared', shared, kwargs: linked + {'c_args': linked['c_args'] + ['-Os']})]
foreach path : modules
  name = path.split('/')[1]
  libraries += static_library(
    name,
    path + '.pyx',
    cython_args: cython_args + ['--module-name=weebill._kernels.' + name],
    kwargs: linked,
  )
endforeach

openmp = dependency('openmp', required: get_option('openmp'))
threads = host_machine.system() == 'windows' ? [] : dependency('threads')
py.extension_module(
  'stream',
  'stream/stream.pyx',
  'stream/system.c',
  c_args: c_args,
  cython_args: cython_args + ['--module-name=weebill._kernels.stream'],
  dependencies: [openmp, threads, libm],
  include_directories: includes,
  link_args: link_args,
  link_whole: libraries,
  link_with: microkernels,
  limited_api: '3.11',
  install: true,
  subdir: 'weebill/_kernels',
)
