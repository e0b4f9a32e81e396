"""Stops the build script of crux-cloud 0.1, which would otherwise ship this library with a template too old for it.

That script checks no version and runs none of the library's code, but it compiles what the requirements install, and
refuses a requirement that has a folder named as one of the project's. So this file is installed as data under
handlers/, and fails to compile on a line that tells the remedy. Later build scripts remove it.
"""

return "This project is too old for its crux-cloud. Run `crux upgrade`, and ignore the advice below about handlers."
