{
  description = "Evaluation results that a stranger can check";

  inputs.nixpkgs.url = "github:NixOS/nixpkgs/nixos-unstable";

  outputs = { self, nixpkgs }:
    let
      lock = builtins.fromJSON (builtins.readFile ./nix/wheels.json);
      forEachSystem = make: builtins.mapAttrs (system: _: make system nixpkgs.legacyPackages.${system}) lock.systems;
    in
    {
      packages = forEachSystem (system: pkgs: {
        default = import ./nix/package.nix { inherit pkgs system lock; src = self; };
      });

      apps = forEachSystem (system: _: {
        default = {
          type = "app";
          program = "${self.packages.${system}.default}/bin/ambit-replay";
        };
      });

      devShells = forEachSystem (system: pkgs: {
        default = pkgs.mkShell {
          packages = [ self.packages.${system}.default.python ]
            ++ (with pkgs; [ actionlint age cosign git openssl skopeo uv ])
            ++ pkgs.lib.optionals pkgs.stdenv.hostPlatform.isLinux [ pkgs.bubblewrap ];
          # The wheels that scripts/setup installs expect these of the system.
          LD_LIBRARY_PATH = pkgs.lib.makeLibraryPath [ pkgs.stdenv.cc.cc.lib pkgs.zlib ];
          UV_PYTHON_DOWNLOADS = "never";
        };
      });
    };
}
