#!/bin/bash
exec "$TEST_FOREIGN/rustix"
