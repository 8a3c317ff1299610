// Usage: javascript-api.js PACKAGE_FOLDER
// Prints the library's exports, with the members, parameters and options that can be reached from them.
import { readFileSync } from "node:fs";
import path from "node:path";
import ts from "typescript";

const MAX_DEPTH = 3;

const folder = process.argv[2];
const sources = path.join(folder, "src");
const { exports } = JSON.parse(readFileSync(path.join(folder, "package.json"), "utf8"));
const sourceOf = (built) => path.join(sources, built.replace("./dist/", "").replace(/js$/, "ts"));
const { options } = ts.convertCompilerOptionsFromJson(
  JSON.parse(readFileSync(path.join(folder, "tsconfig.json"), "utf8")).compilerOptions,
  folder,
);
const program = ts.createProgram(Object.values(exports).map(sourceOf), options);
const checker = program.getTypeChecker();

const isPublic = (declaration) =>
  declaration.getSourceFile().fileName.startsWith(sources) &&
  !(ts.getCombinedModifierFlags(declaration) & ts.ModifierFlags.NonPublicAccessibilityModifier) &&
  !declaration.name?.getText().startsWith("#");

function describe(name, type, depth) {
  if (type.isUnion()) return type.types.forEach((member) => describe(name, member, depth));
  if (type.isLiteral() || type.intrinsicName) return console.log(`${name}: ${checker.typeToString(type)}`);
  if (depth === MAX_DEPTH) return;

  for (const property of type.getProperties().filter(({ declarations }) => declarations?.some(isPublic))) {
    const member = `${name}.${property.name.replace(/@\d+$/, "")}`;
    console.log(property.flags & ts.SymbolFlags.Optional ? `${member}?` : member);
    describe(member, checker.getTypeOfSymbol(property), depth + 1);
  }
  for (const signature of [...type.getCallSignatures(), ...type.getConstructSignatures()]) {
    if (!signature.declaration || !isPublic(signature.declaration)) continue;
    console.log(`${name}() needs ${signature.minArgumentCount}`);
    signature.parameters.forEach((parameter, index) => {
      console.log(`${name}(${index})`);
      describe(`${name}(${index})`, checker.getTypeOfSymbol(parameter), depth + 1);
    });
    describe(`${name}()`, checker.getAwaitedType(signature.getReturnType()), MAX_DEPTH - 1);
  }
}

for (const [entry, built] of Object.entries(exports)) {
  const module = checker.getSymbolAtLocation(program.getSourceFile(sourceOf(built)));
  for (const exported of checker.getExportsOfModule(module)) {
    const symbol = exported.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(exported) : exported;
    const name = `${path.join("segue-client", entry)} ${exported.name}`;
    console.log(name);
    if (symbol.flags & ts.SymbolFlags.Value) describe(name, checker.getTypeOfSymbol(symbol), 0);
    if (symbol.flags & ts.SymbolFlags.Type) describe(name, checker.getDeclaredTypeOfSymbol(symbol), 0);
  }
}
