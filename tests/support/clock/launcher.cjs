// Has Codex's npm launcher start the binary through static.py.
const processes = require("node:child_process");
const { spawn } = processes;
// Where there is one, the launcher becomes the binary and spawns nothing.
delete process.execve;
processes.spawn = (program, args, ...rest) =>
  program.endsWith("/codex")
    ? spawn("python3", [`${__dirname}/static.py`, program, ...args], ...rest)
    : spawn(program, args, ...rest);
require("node:module").syncBuiltinESMExports();
