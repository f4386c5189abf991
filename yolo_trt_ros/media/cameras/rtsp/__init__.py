"""Receives H.264 and H.265 over RTSP.

FFmpeg's client hides RTP's marker bit and sequence numbers. It therefore gives each picture only when the
next begins, and cannot tell its caller that a part of one was lost.
"""
