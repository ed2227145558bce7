# Installs the probelight CLI on Windows. PROBELIGHT_DOWNLOADS names another place that holds the release's files.
param([string]$Folder = (Join-Path $HOME '.local/bin'))
$ErrorActionPreference = 'Stop'

[string]$version = '@VERSION@'
[string]$url = if ($env:PROBELIGHT_DOWNLOADS) { $env:PROBELIGHT_DOWNLOADS } else { '@URL@' }
if (-not $url) { throw "Set PROBELIGHT_DOWNLOADS to the URL of the release's files." }
# Windows on arm64 runs this one too.
[string]$archive = "probelight-$version-windows-amd64-cli.tar.gz"

$scratch = New-Item -ItemType Directory -Path (Join-Path ([IO.Path]::GetTempPath()) ([guid]::NewGuid()))
try {
    foreach ($name in 'SHA256SUMS', $archive) {
        Invoke-WebRequest -UseBasicParsing -Uri "$url/$name" -OutFile (Join-Path $scratch $name)
    }
    [string]$sum = (Get-FileHash -Algorithm SHA256 (Join-Path $scratch $archive)).Hash
    if ((Get-Content (Join-Path $scratch 'SHA256SUMS')) -notcontains "$sum  $archive") {
        throw "The checksum of $archive is not the published one."
    }
    tar -xzf (Join-Path $scratch $archive) -C $scratch probelight.exe
    New-Item -ItemType Directory -Force -Path $Folder | Out-Null
    foreach ($name in 'probelight.exe', 'kubectl-probelight.exe') {
        Copy-Item (Join-Path $scratch 'probelight.exe') (Join-Path $Folder $name)
    }
} finally {
    Remove-Item -Recurse -Force $scratch
}
"Installed probelight $version in $Folder. Add that folder to your PATH, if it is not there."
