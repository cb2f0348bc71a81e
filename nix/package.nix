# nixpkgs lacks several dependencies, so all come as wheels, by the hashes in wheels.json.
{ pkgs, system, lock, src }:
let
  inherit (pkgs) lib;
  inherit (pkgs.stdenv.hostPlatform) isLinux;
  inherit ((builtins.fromTOML (builtins.readFile ../pyproject.toml)).project) name version description;
  python = pkgs."python${builtins.replaceStrings [ "." ] [ "" ] lock.python}";

  fetchWheel = file: sha256:
    let part = builtins.elemAt (builtins.match "([^-]+)-([^-]+)-([^-]+)-([^-]+)-([^-]+)[.]whl" file);
    in pkgs.fetchPypi {
      format = "wheel";
      pname = part 0;
      version = part 1;
      dist = part 2;
      python = part 2;
      abi = part 3;
      platform = part 4;
      inherit sha256;
    };

  # A wheel is installed under its own file name, which its store path is not.
  linkWheels = folder: wheels: toString
    (lib.mapAttrsToList (file: hash: "ln -s ${fetchWheel file hash} ${folder}/${file};") wheels);
in
pkgs.stdenv.mkDerivation {
  pname = name;
  inherit version src;

  nativeBuildInputs = [ python pkgs.makeWrapper ] ++ lib.optionals isLinux [ pkgs.autoPatchelfHook ];
  buildInputs = lib.optionals isLinux [ pkgs.stdenv.cc.cc.lib pkgs.zlib ];
  dontStrip = true;
  # Some of the package's files are run in sandboxes, which have no Nix store.
  dontPatchShebangs = true;

  buildPhase = ''
    mkdir .tools .wheels
    ${linkWheels ".tools" lock.build}
    ${linkWheels ".wheels" lock.systems.${system}}
    for wheel in .tools/*.whl; do python3 -m zipfile --extract "$wheel" .tools/unpacked; done
    PYTHONPATH=.tools/unpacked python3 -m hatchling build --target wheel --directory .wheels
  '';

  installPhase = ''
    python3 -m venv --without-pip $out/libexec
    PYTHONPATH=.tools/unpacked $out/libexec/bin/python -m installer --compile-bytecode 0 .wheels/*.whl
    mkdir $out/bin
    makeWrapper $out/libexec/bin/ambit-replay $out/bin/ambit-replay --unset PYTHONPATH \
      --suffix PATH : ${lib.makeBinPath ([ pkgs.git ] ++ lib.optionals isLinux [ pkgs.bubblewrap ])}
  '';

  passthru = { inherit python; };
  meta = {
    inherit description;
    license = lib.licenses.asl20;
    mainProgram = name;
  };
}
