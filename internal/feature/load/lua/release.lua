-- Gives up a claim. ARGV: token.
return release(ARGV[1]) and 1 or 0
