@echo off
rem Run a command in the project's environment: run csaol demo, run pytest
rem That is the active one if it has the project, else .venv, which is set up on first use.
setlocal
set "venv=%VIRTUAL_ENV%"
if exist "%venv%\Scripts\csaol.exe" if exist "%venv%\Scripts\pytest.exe" goto ready
set "venv=%~dp0.venv"
fc /b "%~dp0pyproject.toml" "%venv%\installed" >nul 2>&1
if not errorlevel 1 goto ready
echo Installing into %venv%; torch is large, so this takes a few minutes. 1>&2
python -m venv "%venv%"
if errorlevel 1 exit /b 1
"%venv%\Scripts\python.exe" -m pip install --quiet -e "%~dp0.[test]"
if errorlevel 1 exit /b 1
copy /y /b "%~dp0pyproject.toml" "%venv%\installed" >nul
:ready
set "PATH=%venv%\Scripts;%PATH%"
%*
exit /b %errorlevel%
