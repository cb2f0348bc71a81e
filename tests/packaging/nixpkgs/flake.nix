# A stand-in for the little of nixpkgs that our flake uses. It builds with the host's own programs, and
# takes wheels from a folder. host.json says where those are.
{
  outputs = { self }:
    let
      host = builtins.fromJSON (builtins.readFile ./host.json);
      lib = rec {
        optionals = wanted: items: if wanted then items else [ ];
        mapAttrsToList = make: set: builtins.attrValues (builtins.mapAttrs make set);
        makeBinPath = items: builtins.concatStringsSep ":" (map (item: "${item}/bin") items);
        makeLibraryPath = items: builtins.concatStringsSep ":" (map (item: "${item}/lib") items);
        licenses.asl20 = "Apache-2.0";
      };
      packagesFor = system:
        let
          run = name: script: more: derivation ({
            inherit name system script;
            PATH = host.path;
            builder = host.bash;
            args = [ "-euc" ''eval "$script"'' ];
          } // more);
          empty = name: run name "mkdir $out" { };
          names = [ "actionlint" "age" "autoPatchelfHook" "bubblewrap" "cosign" "git" "makeWrapper" "openssl" "python313" "skopeo" "uv" "zlib" ];
        in
        builtins.listToAttrs (map (name: { inherit name; value = empty name; }) names) // {
          inherit lib;
          mkShell = run "shell" "touch $out";
          fetchPypi = { format, pname, version, dist, python, abi, platform, sha256 }:
            let file = "${pname}-${version}-${python}-${abi}-${platform}.whl";
            in run file "cp ${host.wheels}/${file} $out" { outputHashAlgo = "sha256"; outputHash = sha256; };
          stdenv = {
            hostPlatform.isLinux = builtins.match ".*-linux" system != null;
            cc.cc.lib = empty "libstdc++";
            mkDerivation = { pname, version, passthru, meta, ... }@settings: passthru // run "${pname}-${version}" ''
              makeWrapper() { ln -s "$1" "$2"; }
              cp -r $src source && chmod -R u+w source && cd source
              eval "$buildPhase"
              eval "$installPhase"
            '' (removeAttrs settings [ "passthru" "meta" ]);
          };
        };
    in
    {
      legacyPackages = builtins.listToAttrs (map (name: { inherit name; value = packagesFor name; })
        [ "x86_64-linux" "aarch64-linux" "aarch64-darwin" ]);
    };
}
