"""Refusing a write outside the key's transaction, which every retry would make again.

`hooks` joins each database library, `imports` waits until the app has imported that library, and
`statements` tells a write from a read.
"""
