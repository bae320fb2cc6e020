kernels = [
  'ascent',
  'assays',
  'bregman',
  'components',
  'convolution',
  'correlation',
  'description',
  'distance',
  'evidence',
  'filters',
  'fourier',
  'measurement',
  'merging',
  'moments',
  'normalization',
  'occupancy',
  'painting',
  'patches',
  'perceptron',
  'polar',
  'resampling',
  'throughput',
  'tracing',
  'volume_moments',
  'volume_painting',
  'volume_resampling',
  'volume_voting',
  'voting',
  'warp',
  'watershed',
]

cc = meson.get_compiler('c')
cython = meson.get_compiler('cython').cmd_array() + ['-3']

# Without contraction into fused multiply-adds, every instruction set gives the same bits.
if cc.get_argument_syntax() == 'msvc'
  exact_math = ['/fp:precise']
  if cc.get_id() == 'clang-cl'
    exact_math += ['/clang:-ffp-contract=off']
  endif
  avx2 = ['/arch:AVX2']
else
  exact_math = ['-fno-math-errno', '-fno-trapping-math', '-ffp-contract=off']
  avx2 = ['-mavx2']
endif

variants = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  variants += {'avx2': avx2}
endif

strip = {'linux': ['-Wl,--strip-all'], 'darwin': ['-Wl,-x']}
installed = {
  'install': true,
  'subdir': 'nucseg_core',
  'link_args': get_option('debug') ? [] : strip.get(host_machine.system(), []),
}

# Memoryview support is compiled once, not into every kernel.
runtime = custom_target(output: '_cython_runtime.c', command: [cython, '--generate-shared=@OUTPUT@'])
py.extension_module('_cython_runtime', runtime, override_options: ['optimization=2'], kwargs: installed)
py.extension_module('_cpu', 'cpu.pyx', cython_args: ['-3', '--module-name', 'nucseg_core._cpu'], kwargs: installed)

checked = get_option('bounds_checks') ? 'True' : 'False'
directives = 'boundscheck=@0@,initializedcheck=@0@,wraparound=False,cdivision=True'.format(checked)

foreach kernel : kernels
  source = custom_target(
    input: kernel + '.pyx',
    output: kernel + '.c',
    depfile: kernel + '.c.dep',
    command: [
      cython, '--depfile',
      '-I', meson.current_source_dir(),
      '-X', directives,
      '--shared=nucseg_core._cython_runtime',
      '--module-name', 'nucseg_core._' + kernel,
      '@INPUT@', '-o', '@OUTPUT@',
    ],
  )
  # Cython takes longer than the C compiler, so all variants share its output and only rename the entry point.
  foreach variant, flags : variants
    name = '_@0@_@1@'.format(kernel, variant)
    entry = '-DPyInit__@0@=PyInit_@1@'.format(kernel, name)
    py.extension_module(name, source, c_args: [exact_math, flags, entry], kwargs: installed)
  endforeach
endforeach

# One level down, so that the checkout does not hide the installed package.
install_subdir('python', install_dir: py.get_install_dir() / 'nucseg_core', strip_directory: true, install_tag: 'python-runtime')
