# Compiles each family of microkernels once per instruction set, and tells dispatch.c which tables exist.

# The instruction sets, slowest first. Each has its compiler flags, the kinds of family that are built for it, and the
# features of dispatch.c that it needs.
isas = {'generic': [[], ['float', 'integer'], '0']}
cpu = host_machine.cpu_family()
# On ARM, GCC's first scheduling pass hoists loads until accumulators spill, and moves dependent multiply-adds next to
# each other. The order in the source is better, above all for in-order cores.
neon = ['-DWB_NEON'] + (cc.get_id() == 'gcc' ? ['-fno-schedule-insns', '-mtune=cortex-a53'] : [])
if cpu == 'x86_64'
  avx2 = ['-DWB_AVX2', '-mavx2', '-mfma', '-mf16c']
  avx512 = ['-DWB_AVX512', '-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mfma', '-mf16c']
  isas += {'avx2': [avx2, ['float', 'integer'], 'AVX2']}
  if cc.has_argument('-mavxvnni')
    isas += {'avxvnni': [avx2 + ['-DWB_VNNI', '-mavxvnni'], ['integer'], 'AVX2|AVX_VNNI']}
  endif
  isas += {
    'avx512': [avx512, ['float'], 'AVX2|AVX512'],
    'avx512vnni': [avx512 + ['-DWB_VNNI', '-mavx512vnni'], ['integer'], 'AVX2|AVX512|AVX512_VNNI'],
  }
  if get_option('simde')
    emulated = ['-include', meson.current_source_dir() / 'isa/emulated.h', '-O1', '-Wno-psabi', '-mavx2', '-mfma', '-mf16c']
    isas += {
      'avxvnni': [emulated + ['-DWB_AVX2', '-DWB_VNNI'], ['integer'], 'AVX2|AVX_VNNI'],
      'avx512': [emulated + ['-DWB_AVX512'], ['float'], 'AVX2|AVX512'],
      'avx512vnni': [emulated + ['-DWB_AVX512', '-DWB_VNNI'], ['integer'], 'AVX2|AVX512|AVX512_VNNI'],
    }
  endif
elif cpu == 'aarch64'
  # GCC's model of the Cortex-A53 knows no dot product, and would put dependent ones next to each other.
  dot = ['-DWB_DOT', '-march=armv8.2-a+dotprod'] + (cc.get_id() == 'gcc' ? ['-mtune=cortex-a76'] : [])
  isas += {
    'neon': [neon, ['float', 'integer'], 'NEON'],
    'neondot': [neon + dot, ['integer'], 'NEON|DOT|HALF'],
    'i8mm': [neon + dot + ['-march=armv8.2-a+dotprod+i8mm'], [], 'NEON|DOT|HALF|I8MM'],
  }
elif cpu == 'arm'
  isas += {'neon': [neon + ['-march=armv7-a', '-mfpu=neon'], ['float', 'integer'], 'NEON']}
endif
# On ARM, the generic microkernels take longer to unroll than all else takes to compile, and hardly any core runs them.
if cpu in ['aarch64', 'arm'] and get_option('glue_optimization') == '0'
  isas += {'generic': [['-Og'], ['float', 'integer'], '0']}
endif

# The ARM cores that have dot products also compute in float16. For that, FAMILY is compiled again as FAMILY_float16.
# On x86 the same is done in plain C, so that the tests, the sanitizers and the fuzzer reach it.
float16_isas = []
float16 = ['-DWB_FLOAT16']
if cpu == 'aarch64'
  float16_isas = ['neondot']
  float16 += '-march=armv8.2-a+fp16'
elif cpu == 'x86_64' and cc.compiles('_Float16 x;', name: '_Float16')
  float16_isas = ['generic']
  float16 += '-Os'
endif

# The table of GEMM configurations: the formats that a source in gemm/ defines, the instruction sets that it is built
# for, and further flags. gemm.h says what a configuration holds. A model takes the last that its CPU can run.
float_isas = ['generic', 'avx2', 'avx512', 'neon']
integer_isas = ['generic', 'avx2', 'avxvnni', 'avx512vnni', 'neon', 'neondot']
gemms = [
  [['float32'], 'float.c', float_isas, []],
  [['float16'], 'float.c', float16_isas, float16],
  [['weight_only'], 'weight_only.c', float_isas, []],
  [['int8', 'int8_depthwise'], 'int8.c', integer_isas, []],
  [['int8_reduced'], 'int8.c', ['avx2'], ['-DWB_REDUCED_RANGE']],
  [['int8'], 'int8_i8mm.c', ['i8mm'], []],
  [['int8_blocks'], 'int8_blocks.c', integer_isas, []],
]

libm = cc.find_library('m', required: false)
microkernels = []
tables = ''
needs = ''
foreach isa, build : isas
  needs += ' X(@0@,@1@)'.format(isa, build[2])
  foreach gemm : gemms
    if isa in gemm[2]
      microkernels += static_library(
        isa + '_' + gemm[0][0],
        'gemm' / gemm[1],
        c_args: build[0] + gemm[3] + ['-DWB_ISA=' + isa],
        include_directories: 'isa',
        gnu_symbol_visibility: 'hidden',
      )
      foreach format : gemm[0]
        tables += ' X(gemm_@0@,@1@)'.format(format, isa)
      endforeach
    endif
  endforeach
  sources = []
  foreach kind : build[1]
    foreach family : families[kind]
      sources += family + '.c'
      tables += ' X(@0@,@1@)'.format(family, isa)
    endforeach
  endforeach
  if sources.length() > 0
    microkernels += static_library(
      isa,
      sources,
      c_args: build[0] + ['-DWB_ISA=' + isa],
      include_directories: 'isa',
      gnu_symbol_visibility: 'hidden',
    )
  endif
endforeach
# The compiler vectorizes the loops of the typed family. These flags let it, and keep the code small.
vectorize = ['-O2', '-ftree-vectorize', '-fno-trapping-math']
vectorize += cc.get_id() == 'gcc' ? ['-fvect-cost-model=dynamic', '--param=vect-epilogues-nomask=0'] : []
foreach isa, build : isas
  if 'float' in build[1]
    microkernels += static_library(
      'typed_' + isa,
      'typed.c',
      c_args: (get_option('optimization') == '3' ? vectorize : []) + build[0] + ['-DWB_ISA=' + isa],
      include_directories: 'isa',
      gnu_symbol_visibility: 'hidden',
    )
    tables += ' X(typed,@0@)'.format(isa)
  endif
endforeach
foreach isa : float16_isas
  microkernels += static_library(
    'float16',
    ['float16.c', 'pixels.c', 'winograd.c'],
    c_args: isas[isa][0] + float16 + ['-DWB_ISA=float16_' + isa],
    include_directories: 'isa',
    gnu_symbol_visibility: 'hidden',
  )
  foreach family : ['pixels', 'unary', 'winograd']
    tables += ' X(@0@_float16,@1@)'.format(family, isa)
  endforeach
endforeach
microkernels = static_library(
  'dispatch',
  'isa/dispatch.c',
  c_args: ['-DWB_ISAS(X)=' + needs, '-DWB_TABLES(X)=' + tables] + (get_option('simde') ? ['-DWB_EMULATED'] : []),
  link_with: microkernels,
  gnu_symbol_visibility: 'hidden',
)
